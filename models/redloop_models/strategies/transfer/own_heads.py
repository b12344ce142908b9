"""Tests whether a target is a classifier that is at hand, by comparing their scores for clean pictures."""

import math

import numpy as np
import torch

from redloop_models.backbones.framed import FramedNetwork
from redloop_models.backbones.framing import CROPS, Framing
from redloop_models.backbones.replies import rounding_step
from redloop_models.core.history import History
from redloop_models.strategies.transfer.surrogate_classes import SurrogateClasses
from redloop_models.surrogates import Surrogate
from redloop_models.surrogates.bare import BareBackbone

_PICTURES, _CLASSES = 4, 20  # at most
_ENOUGH = 8  # differences between scores
_HOPELESS = 1.0
_TIE = 1e-4  # two kernels may differ only in their rounding, as when they enlarge a picture


def closest_framing(
    history: History, surrogate: Surrogate, near: Framing | None = None
) -> tuple[float, Framing | None]:
    """Return the least error of its scores, as a share of their spread, and the framing that gives it.

    It tries the framings that are `near`, or else all. The error is infinite if the classes cannot be compared.
    """
    samples = _samples(history, surrogate)
    if not samples:
        return math.inf, near
    errors: dict[Framing | None, float] = {}

    def error(framing: Framing | None) -> float:
        if framing not in errors:
            network, gaps, spreads = FramedNetwork(surrogate, framing), list[torch.Tensor](), list[torch.Tensor]()
            for row, classes, scores in samples:
                gap = network.logits(torch.tensor(history.candidate(row)))[classes] - scores
                gaps, spreads = [*gaps, gap - gap.mean()], [*spreads, scores - scores.mean()]
            errors[framing] = float((torch.cat(gaps).norm() / torch.cat(spreads).norm()).nan_to_num(math.inf))
        return errors[framing]

    shapes = [history.task.shapes[history.rows["image"][row]] for row, _, _ in samples]
    stretches = (False, True) if any(height != width for _, height, width in shapes) else (False,)
    tried = [near] if near else [Framing(crop, stretch) for crop in CROPS[:-1] for stretch in stretches]
    best = min([*[None] * surrogate.any_size, *tried], key=error)
    for _ in range(2):
        if best is not None and error(best) <= _HOPELESS:
            best = min([best, *(each for each in best.neighbours() if error(each) < error(best) - _TIE)], key=error)
    return error(best), best


def _samples(history: History, surrogate: Surrogate) -> list[tuple[int, list[int], torch.Tensor]]:
    """Return clean rows, each with the surrogate's numbers for its leading classes and the target's scores for them."""
    if isinstance(surrogate, BareBackbone) or history.space is None or history.labels_only:
        return []
    classes, samples, step = SurrogateClasses(surrogate), [], rounding_step(history)
    lowest = math.log(10 * step) if step else -math.inf
    for image in np.flatnonzero(history.answered)[:32].tolist():
        scores = history.logits([row := int(history.rows_of(image)[0])])[0]
        columns = [column for column in np.argsort(-scores)[:_CLASSES].tolist() if scores[column] > lowest]
        matches = [classes.matching(history.space, column) for column in columns]
        if not all(matches):
            return []
        if len(columns) > 1:
            samples.append((row, [each[0] for each in matches], torch.from_numpy(scores[columns])))
        if len(samples) == _PICTURES or sum(len(each) - 1 for _, each, _ in samples) >= _ENOUGH:
            break
    return samples if sum(len(each) - 1 for _, each, _ in samples) >= 3 else []
