"""Cross-validate a detector, then fit it on everything and save it."""

from collections import Counter
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from redloop_models.devices import choose_device
from redloop_models.forensics.watermark.dual_stream import LARGEST_SIDE, SMALLEST_SIDE
from redloop_models.forensics.watermark.fine_tuning import MARGIN_SIDE, Budget
from redloop_models.forensics.watermark.fitting import FOLDS, HeadPlan, Plan, fit_detector, folds
from redloop_models.forensics.watermark.frozen_streams import DEFAULT_EPOCHS, FrozenStreams
from redloop_models.forensics.watermark.fusion import fuse
from redloop_models.forensics.watermark.metrics import is_marked, summarise_scores
from redloop_models.forensics.watermark.traces import NO_VIEW, TrainingSet, Viewer, crop_viewer
from redloop_models.images import PictureFile
from redloop_models.images.image_set import some
from redloop_models.images.pictures import peek
from redloop_models.supervision import UNSUPERVISED, Summary, Supervisor

# Of clean pictures, and of marked ones
FEWEST = 10
FEWEST_FOR_DUAL_STREAM = 25
MOST = 1000  # each takes 1 MB, and every two are compared


def train(
    examples: list[PictureFile],
    out: Path,
    *,
    dual_stream: bool | None = None,
    epochs: int | None = None,
    seed: int = 0,
    supervisor: Supervisor = UNSUPERVISED,
) -> Summary:
    """Learn to tell the class `clean` from all others, save the model in `out`, and return cross-validated figures.

    Left to itself, the dual stream joins on a GPU or when `epochs` is given. Splits are pooled, since a validation
    split alone has too few clean pictures to resolve 1% of false positives.
    """
    if epochs is not None and (epochs < 1 or dual_stream is False):
        raise ValueError("epochs counts passes of the dual stream; give at least 1 with it on, or leave epochs out")
    if loose := [example.name for example in examples if example.label is None]:
        raise ValueError(f"each picture must be in clean/ or in a folder of marked ones; not so: {some(loose)}")
    seed %= 2**32
    examples = _sampled(examples, seed, supervisor)
    labels = [example.label or "" for example in examples]
    marked = torch.tensor([is_marked(label) for label in labels], dtype=torch.bool)
    rarer = _require(FEWEST, marked, torch.arange(len(marked)))
    if dual_stream is None:
        dual_stream = epochs is not None or (choose_device().type == "cuda" and rarer >= FEWEST_FOR_DUAL_STREAM)

    if dual_stream:  # before its download
        _require(FEWEST_FOR_DUAL_STREAM, marked, torch.arange(len(marked)))
    sizes = []
    for example in examples:
        supervisor.progress(0)
        sizes.append(peek(example.name, example.opener)[0])
    _warn_of_telling_sizes(sizes, marked, supervisor)
    plan, viewer = _plan(sizes, epochs) if dual_stream else (None, NO_VIEW)
    reading = 0.05 if isinstance(plan, Budget) else 0.5
    pictures = TrainingSet.read(examples, viewer, seed, supervisor.within(0, reading).progress)
    _require(FEWEST_FOR_DUAL_STREAM if plan else FEWEST, marked, pictures.scenes)

    last_fit = 1 - (1 - reading) / (FOLDS + 1)
    scores = _cross_validate(pictures, plan, seed, supervisor.within(reading, last_fit))
    detector = fit_detector(pictures, torch.arange(len(marked)), plan, seed + FOLDS, supervisor.within(last_fit, 1))
    supervisor.progress(1)
    detector.save(out, pictures.digests)
    return summarise_scores(labels, scores)


def _cross_validate(pictures: TrainingSet, plan: Plan, seed: int, supervisor: Supervisor) -> np.ndarray:
    """Each picture's score from a detector that it had no part in, not even in calibration."""
    saved = supervisor.load("folds")
    scores = saved["scores"].clone() if saved else torch.full(pictures.marked.shape, torch.nan, dtype=torch.float64)
    for fold, (seen, held) in enumerate(folds(pictures, torch.arange(len(scores)), seed)):
        if not scores[held].isnan().any():
            continue
        step = supervisor.within(fold / FOLDS, (fold + 1) / FOLDS)
        detector = fit_detector(pictures, seen, plan, seed + fold, step.within(0, 0.95))
        opinions = detector.consult(pictures.traces[held], step.within(0.95, 1).progress)
        scores[held] = torch.from_numpy(fuse(opinions, detector.calibrations)[0])
        supervisor.save("folds", {"scores": scores.clone()})
        supervisor.log(f"fold {fold + 1} of {FOLDS} is done")
    return scores.numpy()


def _sampled(examples: list[PictureFile], seed: int, supervisor: Supervisor) -> list[PictureFile]:
    random, kept = np.random.default_rng(seed), []
    for marked, kind in ((False, "clean"), (True, "marked")):
        rows = [row for row, example in enumerate(examples) if is_marked(example.label or "") == marked]
        if len(rows) > MOST:
            supervisor.log(f"training on a random {MOST:,} of the {len(rows):,} {kind} pictures")
        kept += random.permutation(rows)[:MOST].tolist()
    return [examples[row] for row in sorted(kept)]


def _require(fewest: int, marked: Tensor, scenes: Tensor) -> int:
    """How many different pictures the rarer class has."""
    clean_count, marked_count = len(scenes[~marked].unique()), len(scenes[marked].unique())
    if min(clean_count, marked_count) < fewest:
        raise ValueError(
            f"training needs at least {fewest} different pictures in clean/ and as many in watermark/, "
            f"but there are {clean_count} and {marked_count}; add more"
        )
    return min(clean_count, marked_count)


def _warn_of_telling_sizes(sizes: list[tuple[int, int]], marked: Tensor, supervisor: Supervisor) -> None:
    octaves = np.log2(np.prod(sizes, 1)).round()
    clean, others = Counter(octaves[~marked.numpy()]), Counter(octaves[marked.numpy()])
    if sum(min(clean[octave] / clean.total(), others[octave] / others.total()) for octave in clean) < 0.5:
        supervisor.log("warning: clean and marked pictures differ in size, which may flatter the figures; match them")


def _plan(sizes: list[tuple[int, int]], epochs: int | None) -> tuple[Plan, Viewer]:
    # On a few hundred pictures, the frozen streams detect more than fine-tuned ones.
    if epochs is None or choose_device().type == "cpu":
        streams = FrozenStreams(pretrained=True)
        return HeadPlan(streams, epochs or DEFAULT_EPOCHS), streams
    # Crops fit nearly every picture, or the network could learn which ones were padded.
    fitting = max(SMALLEST_SIDE, int(np.quantile(np.min(sizes, 1), 0.05, method="lower")))
    side, margin_side = min(LARGEST_SIDE, fitting), min(MARGIN_SIDE, fitting)
    return Budget(side=side, margin_side=margin_side, epochs=epochs), crop_viewer(margin_side)
