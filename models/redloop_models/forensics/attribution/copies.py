"""Fit and calibrate the cascade's branches on altered copies of the pictures. Every class is altered alike."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import mean

import numpy as np
import torch
from torch import Tensor

from redloop_models.forensics.attribution.branches import Examination
from redloop_models.forensics.attribution.calibration import calibrate, verdicts_out_of_fold, without_idle_autoencoders
from redloop_models.forensics.attribution.cascade import Cascade
from redloop_models.forensics.attribution.embeddings import EMBEDDING_PARTS
from redloop_models.forensics.attribution.fingerprints import fingerprints
from redloop_models.forensics.attribution.fitting import Sample
from redloop_models.forensics.attribution.handling import COPIES, HANDLINGS, JUDGED, Handling, handled, with_reason
from redloop_models.forensics.attribution.metric import summarise
from redloop_models.forensics.attribution.signals import SIGNAL_COUNT
from redloop_models.forensics.attribution.textures import PARTS, textures
from redloop_models.forensics.interface import OUTLIER, PictureVerdict
from redloop_models.forensics.tensor_groups import flatten, group
from redloop_models.supervision import Summary, Supervisor

_AS_IT_IS: tuple[Handling, ...] = ("lossless",)
_MOST_PICTURES = 1000  # that the branches are fitted on; the copies of each take 0.2 MB
_FEWEST_A_CLASS = 4
_OTHER_HANDLINGS = 0.1  # the weight of their copies in a branch's probe, since a picture can be sent the wrong way
_EMBEDDING_PENALTY = 0.1
_PICTURES_A_CHECKPOINT = 16
_LAYOUT = 4  # of a checkpoint, so that a run which an older version began measures its copies again


@dataclass(frozen=True)
class _Copy:
    target: int
    handling: Handling
    untouched: bool
    from_photos: bool
    examined: Examination
    signals: Tensor  # zeros, unless it is held out and the lossless branch will weigh it


def fit_branches(cascade: Cascade, samples: Sequence[Sample], seed: int, supervisor: Supervisor) -> list[_Copy]:
    """The router and the grids too. Returns the copies that they learnt from."""
    classes, by_target = cascade.description.classes, defaultdict[int, list[Sample]](list)
    for sample in samples:
        by_target[sample.target].append(sample)
    most = max(_MOST_PICTURES // len(by_target), _FEWEST_A_CLASS)
    for grid, owner in zip(cascade.grids, cascade.description.owners, strict=True):
        grid.fit([sample.window for sample in by_target[classes.index(owner)][:most] if not sample.from_photos])
    chosen = [sample for target in sorted(by_target) for sample in by_target[target][:most]]
    copies = [*_copies(cascade, chosen, seed, supervisor, held_out=False)]
    examined = [copy.examined for copy in copies]
    targets, handlings, untouched, from_photos = torch.tensor(
        [[copy.target, HANDLINGS.index(copy.handling), copy.untouched, copy.from_photos] for copy in copies]
    ).T
    features, prints = torch.stack([each.features for each in examined]), torch.cat([each.prints for each in examined])
    cascade.router.fit([*_parts(cascade, copies)[: len(PARTS)], prints], handlings, torch.ones(len(handlings)))
    _fit_probes(cascade, copies, supervisor)
    for index, (handling, branch) in enumerate(cascade.branches.items()):
        supervisor.progress(1)
        # A reconstructed photo shows a decoder's traces, but not what its generator's pictures are usually like.
        own = (handlings == index) & (targets < len(classes)) & (from_photos == 0)
        branch.by_features.fit(features[own], targets[own])
        on_grid = own & untouched.bool() if handling == "lossless" else own
        branch.by_fingerprint.fit(prints[on_grid], targets[on_grid])
    return copies


def calibrate_branches(
    cascade: Cascade, samples: Sequence[Sample], fitted: list[_Copy], seed: int, supervisor: Supervisor
) -> Summary:
    """Returns the figures of these pictures and of their copies, each judged by rules calibrated without it."""
    classes = cascade.description.classes
    copies = [*_copies(cascade, samples, seed, supervisor, held_out=True)]
    routed = [cascade.handling_of(copy.examined.textures, copy.examined.prints) for copy in copies]
    verdicts = [PictureVerdict(name="", label=OUTLIER, stage="degraded")] * len(copies)
    for handling, branch in cascade.branches.items():
        # Those that were made so keep the classes even, and those that the router sends are what it will meet.
        rows = [row for row, copy in enumerate(copies) if handling in (copy.handling, routed[row])]
        own = [copies[row] for row in rows]
        examined = [copy.examined if handling == "lossless" else copy.examined.at_first_offset() for copy in own]
        evidence = branch.evidence(examined, torch.stack([copy.signals for copy in own]))
        typical = [copy.untouched if handling == "lossless" else copy.handling == handling for copy in own]
        known = torch.tensor([copy.target for copy in own]), torch.tensor(typical)
        evidence = without_idle_autoencoders(classes, branch.owners, evidence, *known, lambda _: supervisor.progress(1))
        lesson = classes, branch.owners, evidence, *known
        lossless = None if handling == "lossless" else cascade.branches["lossless"].rules
        out_of_fold = verdicts_out_of_fold(*lesson, lambda _: supervisor.progress(1), lossless=lossless)
        for row, verdict in zip(rows, out_of_fold, strict=True):
            if routed[row] == handling:
                verdicts[row] = with_reason(verdict, handling)
        branch.rules = calibrate(*lesson, lossless=lossless)
    # Now that the rules are set, the probes may learn from these pictures too, which makes them a little surer.
    if len(fitted) + len(copies) <= _MOST_PICTURES * (1 + len(COPIES)):
        _fit_probes(cascade, fitted + copies, supervisor)

    truths = [[*classes, OUTLIER][copy.target] for copy in copies]
    untouched = [row for row, copy in enumerate(copies) if copy.untouched]
    altered = {}
    for handling, name in zip(JUDGED, ("cropped", "compressed", "resized"), strict=True):
        pairs = [
            (truth, verdict.label)
            for truth, verdict, copy in zip(truths, verdicts, copies, strict=True)
            if copy.handling == handling and not copy.untouched and truth != OUTLIER
        ]
        altered[name] = {
            "right": mean(label == truth for truth, label in pairs),
            "wrong": mean(label not in (truth, OUTLIER) for truth, label in pairs),
        }
    return summarise([truths[row] for row in untouched], [verdicts[row] for row in untouched]) | {"altered": altered}


def _parts(cascade: Cascade, copies: list[_Copy]) -> list[Tensor]:
    stacked = torch.stack([copy.examined.textures for copy in copies])
    return [*stacked.split(PARTS + cascade.classifier.early_counts, dim=1)]


def _fit_probes(cascade: Cascade, copies: list[_Copy], supervisor: Supervisor) -> None:
    parts, targets = _parts(cascade, copies), torch.tensor([copy.target for copy in copies])
    embeddings = torch.stack([copy.examined.embedding for copy in copies])
    for handling, branch in cascade.branches.items():
        supervisor.progress(1)
        importance = torch.tensor([1 if copy.handling == handling else _OTHER_HANDLINGS for copy in copies])
        branch.probe.fit(parts, targets, importance)
        if branch.embedding_probe:
            branch.embedding_probe.fit([*embeddings.split(EMBEDDING_PARTS, 1)], targets, importance, _EMBEDDING_PENALTY)


def _copies(
    cascade: Cascade, samples: Sequence[Sample], seed: int, supervisor: Supervisor, *, held_out: bool
) -> Iterator[_Copy]:
    """Each picture as it is, and then its altered copies, with a checkpoint for each block of pictures."""
    for start in range(0, len(samples), _PICTURES_A_CHECKPOINT):
        name = f"{'held-out' if held_out else 'fitted'}-copies-{start}-layout-{_LAYOUT}"
        saved = supervisor.load(name)
        kept = dict(saved or {})
        for row, sample in enumerate(samples[start : start + _PICTURES_A_CHECKPOINT], start):
            random = np.random.default_rng([seed, held_out, row])
            for number, handling in enumerate(_AS_IT_IS + COPIES):
                supervisor.progress(row / len(samples))
                if saved is None:
                    window = cascade.window_of(handled(sample.window, handling, random) if number else sample.window)
                    kept |= flatten({f"{row}-{number}": _measured(cascade, window, handling, held_out=held_out)})
                own = group(kept, f"{row}-{number}")
                signals = own.pop("signals")
                yield _Copy(sample.target, handling, number == 0, sample.from_photos, Examination(**own), signals)
        if saved is None:
            supervisor.save(name, kept)


def _measured(cascade: Cascade, window: Tensor, handling: Handling, *, held_out: bool) -> dict[str, Tensor]:
    own_textures, signals = textures(window), torch.zeros(len(cascade.autoencoders), SIGNAL_COUNT)
    prints = fingerprints(window, every_offset=False)
    lossless = held_out and "lossless" in (handling, cascade.handling_of(own_textures, prints))
    for index in range(len(signals) if lossless else 0):
        signals[index] = cascade.signals(index, window)
    return vars(cascade.examine(window, own_textures, prints, every_offset=lossless)) | {"signals": signals}
