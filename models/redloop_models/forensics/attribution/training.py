"""Train the cascade: read, make pictures from photos, fit the networks and the branches, calibrate."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from redloop_models.core.outputs import class_key
from redloop_models.devices import choose_device
from redloop_models.forensics.attribution.cascade import (
    MAX_AUTOENCODERS,
    MAX_CLASSES,
    AutoencoderDescription,
    Cascade,
    CascadeDescription,
)
from redloop_models.forensics.attribution.checkpoints import AutoencoderSource, load_autoencoder
from redloop_models.forensics.attribution.classifier import SCRATCH, Classifier, choose_backbone, choose_crop
from redloop_models.forensics.attribution.copies import calibrate_branches, fit_branches
from redloop_models.forensics.attribution.embeddings import Embedder
from redloop_models.forensics.attribution.fitting import Sample, fit_classifier, fit_phases
from redloop_models.forensics.attribution.rules import NO_GATE
from redloop_models.forensics.attribution.signals import ONE_TRIP, TWO_TRIPS, reconstruct, signal_side
from redloop_models.forensics.attribution.split import split_examples
from redloop_models.forensics.attribution.windows import centre, choose_side, empty_windows
from redloop_models.forensics.examples import digest_of
from redloop_models.forensics.interface import OUTLIER
from redloop_models.images import PictureFile
from redloop_models.supervision import UNSUPERVISED, Summary, Supervisor

DEFAULT_EPOCHS = 30
_ROWS_A_CHECKPOINT = 64


def train(
    examples: list[PictureFile],
    out: Path,
    *,
    autoencoders: Sequence[AutoencoderSource] = (),
    photos: Sequence[PictureFile] = (),
    backbone: str | None = None,
    epochs: int | None = None,
    seed: int = 0,
    supervisor: Supervisor = UNSUPERVISED,
) -> Summary:
    """Save a model in `out`, and return its figures on held-out pictures, each judged by rules calibrated without it.

    `photos` train the classifiers as outliers, and their reconstructions as the class of each autoencoder.
    """
    if epochs is not None and epochs < 1:
        raise ValueError("epochs must be 1 or more")
    epochs, seed = epochs or DEFAULT_EPOCHS, seed % 2**64
    fitted, held_out = split_examples(examples)
    supervisor.progress(0)
    cascade = _untrained(fitted + held_out, autoencoders, backbone, seed)
    description = cascade.description
    supervisor.log(
        f"{len(fitted)} pictures train {description.backbone} and {len(held_out)} calibrate, "
        f"in windows of {description.window} px"
    )
    labels = [*description.classes, OUTLIER]

    def labelled(part: list[PictureFile], windows: Tensor) -> list[Sample]:
        return [Sample(window, labels.index(str(each.label))) for each, window in zip(part, windows, strict=True)]

    windows, description.seen = _read([*fitted, *held_out, *photos], description.window, supervisor.within(0, 0.03))
    fitted_windows, held_out_windows, photo_windows = windows.split([len(fitted), len(held_out), len(photos)])

    made_until, fitted_until = (0.2 if photos else 0.03), (0.6 if autoencoders else 0.8)
    first, second = (made_until + (fitted_until - made_until) * share for share in (0.35, 0.55))
    samples = labelled(fitted, fitted_windows)
    samples += _from_photos(cascade, photo_windows, supervisor.within(0.03, made_until))
    fit_classifier(
        cascade.classifier,
        samples,
        crop=description.crop,
        epochs=epochs,
        seed=seed,
        supervisor=supervisor.within(made_until, first),
    )
    assert cascade.phases
    fit_phases(cascade.phases, samples, epochs=epochs, seed=seed, supervisor=supervisor.within(first, second))
    copies = fit_branches(cascade, samples, seed, supervisor.within(second, fitted_until))
    calibration = supervisor.within(fitted_until, 1)
    summary = calibrate_branches(cascade, labelled(held_out, held_out_windows), copies, seed, calibration)
    rules = cascade.branches["lossless"].rules
    for index, described in enumerate(description.autoencoders):
        gating = [signal for signal, gate in zip(described.signals, rules.gates[index], strict=True) if gate > NO_GATE]
        idle = "" if rules.heeds(index) else ", and adds nothing on held-out pictures, so it will not be run"
        supervisor.log(f"{described.label}'s autoencoder gates on {', '.join(gating) or 'no signal'}{idle}")
    cascade.save(out)
    supervisor.progress(1)
    return summary


def _untrained(
    examples: Sequence[PictureFile], sources: Sequence[AutoencoderSource], backbone: str | None, seed: int
) -> Cascade:
    classes = sorted({str(example.label) for example in examples} - {OUTLIER})
    if len(classes) > MAX_CLASSES or len(sources) > MAX_AUTOENCODERS:
        raise ValueError(f"a model holds {MAX_CLASSES} classes and {MAX_AUTOENCODERS} autoencoders at most; give fewer")
    spellings = {class_key(name): name for name in classes}
    for source in sources:
        if class_key(source.label) not in spellings:
            raise ValueError(f"the {source.kind} autoencoder's class {source.label!r} is none of {', '.join(classes)}")
    device = choose_device()
    backbone = choose_backbone(backbone, device)
    window = choose_side([example for example in examples if example.label != OUTLIER])
    # The model keeps them in float16, so calibration must see them rounded too.
    autoencoders = [load_autoencoder(source).half().float().to(device) for source in sources]
    description = CascadeDescription(
        classes=classes,
        backbone=backbone,
        embeds=backbone != SCRATCH,
        reads_phases=True,
        window=window,
        crop=choose_crop(window, device),
        autoencoders=[
            AutoencoderDescription(
                kind=layout.kind,
                label=spellings[class_key(source.label)],
                side=signal_side(layout.kind, window, device),
                signals=TWO_TRIPS if layout.codes else ONE_TRIP,
            )
            for source, layout in zip(sources, (autoencoder.layout for autoencoder in autoencoders), strict=True)
        ],
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        classifier = Classifier(backbone, len(classes) + 1, pretrained=True)
        embedder = Embedder(pretrained=True) if description.embeds else None
        return Cascade.around(description, autoencoders, classifier, embedder).on(device)


def _read(examples: Sequence[PictureFile], side: int, supervisor: Supervisor) -> tuple[Tensor, list[str]]:
    """Their windows, and their digests."""
    windows, digests = empty_windows(len(examples), side), []
    for row, example in enumerate(examples):
        supervisor.progress(row / len(examples))
        picture = example.decode()
        windows[row] = centre(torch.tensor(picture), side)
        digests.append(digest_of(picture))
    return windows, digests


def _from_photos(cascade: Cascade, photos: Tensor, supervisor: Supervisor) -> list[Sample]:
    """The same content in several classes leaves the classifier only the decoders' traces to go by."""
    description = cascade.description
    # Cut as their reconstructions are, so that both show the same part of the scene.
    side = max((described.side for described in description.autoencoders), default=description.window)
    samples = [Sample(window, len(description.classes), from_photos=True) for window in centre(photos, side)]
    for index, (autoencoder, described) in enumerate(zip(cascade.autoencoders, description.autoencoders, strict=True)):
        made = empty_windows(len(photos), described.side)
        for start in range(0, len(photos), _ROWS_A_CHECKPOINT):
            name, rows = f"reconstruct-{index}-{start}", slice(start, start + _ROWS_A_CHECKPOINT)
            if (block := supervisor.load(name)) is None:
                for row, photo in enumerate(centre(photos[rows], described.side), start):
                    supervisor.progress((index + row / len(photos)) / len(cascade.autoencoders))
                    made[row] = reconstruct(autoencoder, photo[None])[0]
                supervisor.save(name, block := {"rows": made[rows].clone()})
            made[rows] = block["rows"]
        samples += [Sample(window, description.classes.index(described.label), from_photos=True) for window in made]
    return samples
