"""Train the cascade: read, make pictures from photos, fit the classifier, measure held-out pictures, calibrate."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from redloop_models.devices import choose_device
from redloop_models.forensics.attribution.autoencoders import Autoencoder
from redloop_models.forensics.attribution.calibration import calibrate, verdicts_out_of_fold
from redloop_models.forensics.attribution.cascade import (
    MAX_AUTOENCODERS,
    MAX_CLASSES,
    AutoencoderDescription,
    Cascade,
    Description,
)
from redloop_models.forensics.attribution.checkpoints import AutoencoderSource, load_autoencoder
from redloop_models.forensics.attribution.classifier import Classifier, choose_backbone, choose_crop
from redloop_models.forensics.attribution.fitting import Sample, fit_classifier
from redloop_models.forensics.attribution.metric import OUTLIER, summarise
from redloop_models.forensics.attribution.rules import NO_GATE
from redloop_models.forensics.attribution.signals import SIGNALS, measure_signals, reconstruct, signal_side
from redloop_models.forensics.attribution.split import split_examples
from redloop_models.forensics.attribution.windows import centre, choose_side, empty_windows, read_window
from redloop_models.forensics.examples import Example
from redloop_models.supervision import UNSUPERVISED, Summary, Supervisor

DEFAULT_EPOCHS = 30
_ROWS_A_CHECKPOINT = 64


def train(
    examples: list[Example],
    out: Path,
    *,
    autoencoders: Sequence[AutoencoderSource] = (),
    photos: Sequence[Example] = (),
    backbone: str | None = None,
    epochs: int | None = None,
    seed: int = 0,
    supervisor: Supervisor = UNSUPERVISED,
) -> Summary:
    """Save a model in `out`, and return its figures on held-out pictures, each judged by rules calibrated without it.

    `photos` train the classifier as outliers, and their reconstructions as the class of each autoencoder.
    """
    if epochs is not None and epochs < 1:
        raise ValueError("epochs must be 1 or more")
    fitted, held_out = split_examples(examples)
    supervisor.progress(0)
    cascade = _untrained(fitted + held_out, autoencoders, backbone, seed)
    description = cascade.description
    supervisor.log(
        f"{len(fitted)} pictures train {description.backbone} and {len(held_out)} calibrate, "
        f"in windows of {description.window} px"
    )
    labels = [*description.classes, OUTLIER]
    fitted_targets, held_out_targets = (
        torch.tensor([labels.index(str(example.label)) for example in part]) for part in (fitted, held_out)
    )
    windows = _read([*fitted, *held_out, *photos], description.window, _during(supervisor, 0, 0.05))
    fitted_windows, held_out_windows, photo_windows = windows.split([len(fitted), len(held_out), len(photos)])

    fit_from = 0.4 if autoencoders else 0.05
    made_until = 0.05 + (fit_from - 0.05) * len(photos) / (len(photos) + 2 * len(held_out))
    samples = [Sample(window, int(target)) for window, target in zip(fitted_windows, fitted_targets, strict=True)]
    samples += _from_photos(cascade, photo_windows, _during(supervisor, 0.05, made_until))
    signals = _signals(cascade, held_out_windows, _during(supervisor, made_until, fit_from))
    fit_classifier(
        cascade.classifier,
        samples,
        crop=description.crop,
        epochs=epochs or DEFAULT_EPOCHS,
        seed=seed,
        supervisor=_during(supervisor, fit_from, 0.9),
    )

    _, features, prints = cascade.examine(fitted_windows, _during(supervisor, 0.9, 0.95).progress)
    known = fitted_targets < len(description.classes)
    cascade.by_features.fit(features[known], fitted_targets[known])
    cascade.by_fingerprint.fit(prints, fitted_targets)
    evidence = cascade.evidence(held_out_windows, signals, _during(supervisor, 0.95, 0.98).progress)
    calibration = (description.classes, description.owners, evidence, held_out_targets)
    verdicts = verdicts_out_of_fold(*calibration, _during(supervisor, 0.98, 1).progress)
    cascade.rules = calibrate(*calibration)
    for described, gates in zip(description.autoencoders, cascade.rules.gates, strict=True):
        gating = [signal for signal, gate in zip(SIGNALS, gates, strict=True) if gate > NO_GATE]
        supervisor.log(f"{described.label}'s autoencoder gates on {', '.join(gating) or 'no signal'}")
    cascade.save(out)
    supervisor.progress(1)
    return summarise([labels[target] for target in held_out_targets], verdicts)


def _untrained(
    examples: Sequence[Example], sources: Sequence[AutoencoderSource], backbone: str | None, seed: int
) -> Cascade:
    classes = sorted({str(example.label) for example in examples} - {OUTLIER})
    if len(classes) > MAX_CLASSES or len(sources) > MAX_AUTOENCODERS:
        raise ValueError(f"a model holds {MAX_CLASSES} classes and {MAX_AUTOENCODERS} autoencoders at most; give fewer")
    for source in sources:
        if source.label not in classes:
            raise ValueError(f"the {source.kind} autoencoder's class {source.label!r} is none of {', '.join(classes)}")
    device = choose_device()
    backbone = choose_backbone(backbone, device)
    window = choose_side([example for example in examples if example.label != OUTLIER])
    # The model keeps them in float16, so calibration must see them rounded too.
    autoencoders = [load_autoencoder(source).half().float().to(device) for source in sources]
    description = Description(
        classes=classes,
        backbone=backbone,
        window=window,
        crop=choose_crop(window, device),
        autoencoders=[
            AutoencoderDescription(kind=kind, label=source.label, side=signal_side(kind, window, device))
            for source, kind in zip(sources, (autoencoder.layout.kind for autoencoder in autoencoders), strict=True)
        ],
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed % 2**64)
        classifier = Classifier(backbone, len(classes) + 1, pretrained=True).to(device)
    return Cascade.around(description, autoencoders, classifier)


def _during(supervisor: Supervisor, start: float, stop: float) -> Supervisor:
    """The supervisor of one part of the work."""
    return replace(supervisor, progress=lambda share: supervisor.progress(min(start + share * (stop - start), stop)))


def _read(examples: Sequence[Example], side: int, supervisor: Supervisor) -> Tensor:
    windows = empty_windows(len(examples), side)
    for row, example in enumerate(examples):
        supervisor.progress(row / len(examples))
        windows[row] = read_window(example, side)
    return windows


def _from_photos(cascade: Cascade, photos: Tensor, supervisor: Supervisor) -> list[Sample]:
    """The same content in several classes leaves the classifier only the decoders' traces to go by."""
    description = cascade.description
    # Cut as their reconstructions are, so that both show the same part of the scene.
    side = max((described.side for described in description.autoencoders), default=description.window)
    samples = [Sample(window, len(description.classes), from_photos=True) for window in centre(photos, side)]
    for index, described in enumerate(description.autoencoders):
        made = empty_windows(len(photos), described.side)
        _fill_resumably(made, reconstruct, cascade, index, photos, supervisor)
        samples += [Sample(window, description.classes.index(described.label), from_photos=True) for window in made]
    return samples


def _signals(cascade: Cascade, windows: Tensor, supervisor: Supervisor) -> Tensor:
    signals = torch.empty(len(windows), len(cascade.autoencoders), len(SIGNALS))
    for index in range(len(cascade.autoencoders)):
        _fill_resumably(signals[:, index], measure_signals, cascade, index, windows, supervisor)
    return signals


def _fill_resumably(
    results: Tensor,
    work: Callable[[Autoencoder, Tensor, int], Tensor],
    cascade: Cascade,
    index: int,
    windows: Tensor,
    supervisor: Supervisor,
) -> None:
    """Put windows through one autoencoder, with a checkpoint for each block of them."""
    supervisor = _during(supervisor, index / len(cascade.autoencoders), (index + 1) / len(cascade.autoencoders))
    through = partial(cascade.through_autoencoder, work, index)
    for start in range(0, len(windows), _ROWS_A_CHECKPOINT):
        stop = min(start + _ROWS_A_CHECKPOINT, len(windows))
        name = f"{work.__name__}-{index}-{start}"
        block = supervisor.load(name)
        if block is None:
            progress = _during(supervisor, start / len(windows), stop / len(windows)).progress
            block = {"rows": through(windows[start:stop], progress).contiguous()}
            supervisor.save(name, block)
        results[start:stop] = block["rows"]
