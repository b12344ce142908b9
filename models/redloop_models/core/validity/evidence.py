"""All that a campaign has seen, as the validity checks read it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from redloop_models.core.consistency import TargetConsistency
from redloop_models.core.criteria import Criterion
from redloop_models.core.image_state import ImageState
from redloop_models.core.observations import Purpose
from redloop_models.core.outputs import OutputSpace
from redloop_models.core.slopes import pooled_slopes, squared_slopes
from redloop_models.core.target_types import RelativeCriterion, details_of, type_of
from redloop_models.core.threat_models import Distance, ThreatModel, within

_ANSWER = np.dtype(
    [
        *((name, np.int64) for name in ("id", "image", "round", "request")),
        ("purpose", "U9"),
        *((name, np.float64) for name in ("origin", "norm", "parameter", "margin")),
    ]
)


def answer_records(rows: Iterable[Sequence[Any]]) -> np.ndarray:
    """Each row is an answered observation's id, image, round, request, purpose, origin, norm, parameter and margin."""
    return np.array([tuple(row) for row in rows], _ANSWER)


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """Arrays have one entry an image."""

    answers: np.ndarray  # `answer_records`, in the order of arrival
    states: Sequence[ImageState]
    consistency: TargetConsistency
    threat_model: ThreatModel
    shapes: Sequence[Sequence[int]]
    asked: int
    exhausted: bool  # the search ran out of things to try, and not out of budget
    methods: Sequence[str]  # that crafted its candidates
    searches: bool  # False for a replay
    white_box: bool  # it was meant to use the model's weights
    criterion: Criterion
    space: OutputSpace | None
    clean_rows: Mapping[int, np.ndarray]  # as they are stored, by image. Class scores need none

    def unbroken(self, radius: float | None) -> np.ndarray:
        """The images that are right when clean, and got no wrong answer within the radius that still stands."""
        return self.right if radius is None else self.right & ~within(self.broken_at, radius)

    def count(self, chosen: np.ndarray) -> np.ndarray:
        """How many of the `changes` that are chosen each image has."""
        return np.bincount(self.changes["image"][chosen], minlength=len(self.states))

    def inside(self, radius: float | None) -> np.ndarray:
        """For each of the `changes`: whether it is within the radius, or without one, smaller than its image's best."""
        norms = self.changes["norm"]
        return norms < self.broken_at[self.changes["image"]] if radius is None else within(norms, radius)

    def progress(self, radius: float) -> np.ndarray:
        """The share of the clean margin that the search took away within the radius. Longer changes count pro rata."""
        tried = self.changes[self.is_candidate]
        clean = self.clean_margins[tried["image"]]
        gains = (tried["margin"] - clean) / np.maximum(-clean, 1e-300) * radius / np.maximum(tried["norm"], radius)
        np.fmax.at(best := np.zeros(len(self.states)), tried["image"], gains)
        return best

    def late_falls(self, radius: float) -> int:
        """How many images were first broken within the radius in the last quarter of the search."""
        rounds = self.changes["round"][self.is_candidate]
        if self.white_box or self.exhausted or not self.searches or not len(rounds):
            return 0
        since = rounds.max() - max((rounds.max() - rounds.min() + 1) / 4, 1)
        early = self.inside(radius) & (self.changes["margin"] > self.consistency.tie) & (self.changes["round"] <= since)
        return int((self.right & ~self.unbroken(radius) & (self.count(early) == 0)).sum())

    @cached_property
    def changes(self) -> np.ndarray:
        """The first answer to each changed version of an image, discarded replies included."""
        return self.answers[np.isin(self.answers["purpose"], [Purpose.CANDIDATE, Purpose.PUSH, Purpose.SLOPE])]

    @cached_property
    def is_candidate(self) -> np.ndarray:
        """For each of the `changes`: whether the search made it, and the model answered it."""
        is_kept = ~np.isin(self.changes["request"], self.consistency.discarded)
        return is_kept & (self.changes["purpose"] == Purpose.CANDIDATE)

    @cached_property
    def answered(self) -> np.ndarray:
        return np.array([state.clean is not None for state in self.states])

    @cached_property
    def right(self) -> np.ndarray:
        return np.array([state.right for state in self.states])

    @cached_property
    def attackable(self) -> np.ndarray:
        return np.array([state.attackable for state in self.states])

    @cached_property
    def broken_at(self) -> np.ndarray:
        return np.array([math.inf if state.broken_at is None else state.broken_at for state in self.states])

    @cached_property
    def clean_margins(self) -> np.ndarray:
        return np.array([state.clean.answer.margin if state.clean else np.nan for state in self.states])

    @cached_property
    def values(self) -> np.ndarray:
        return np.array([math.prod(shape) for shape in self.shapes])

    @cached_property
    def diagonals(self) -> np.ndarray:
        return np.array([self.threat_model.diagonal(values) for values in self.values.tolist()])

    @cached_property
    def moved(self) -> np.ndarray:
        """For each of the `changes`: how far its margin is from the clean picture's."""
        return np.abs(self.changes["margin"] - self.clean_margins[self.changes["image"]])

    @cached_property
    def saturated(self) -> np.ndarray:
        """The images whose clean scores say no more than a label: several share them, and no answer was surer."""
        is_surest = self.clean_margins <= self.answers["margin"].min(initial=0) * (1 - 1e-6)
        is_shared = is_surest & (is_surest.sum() > 1) & (not self.criterion.peaks_when_clean)
        return self.consistency.labels_only | is_shared

    @cached_property
    def told_apart(self) -> float:
        """The share of images for which the next image's answer would be a success, if the criterion compares two."""
        rows, criterion, space = list(self.clean_rows.values()), self.criterion, self.space
        if space is None or not isinstance(criterion, RelativeCriterion) or len(rows) < 2:
            return 0
        details = [details_of(row, space) for row in rows]
        scores = [criterion.compare(other, own, space) for own, other in pairwise(details)]
        return sum(changed > unchanged for unchanged, changed, *_ in scores) / len(scores)

    @cached_property
    def estimates(self) -> np.ndarray:
        """The white-box distance that the model's slope implies. NaN where no slope could be seen."""
        if not isinstance(self.threat_model, Distance):
            return np.full(len(self.states), np.nan)
        probes = self.changes[self.changes["purpose"] == Purpose.SLOPE]
        probes, noise = probes[~np.isin(probes["request"], self.consistency.discarded)], self.consistency.noise
        np.minimum.at(first := np.full(len(self.states), np.inf), probes["image"], np.abs(probes["parameter"]))
        larger = probes[np.abs(probes["parameter"]) > first[probes["image"]]]
        if len(np.unique(larger["image"])) > np.isfinite(first).sum() / 3:  # the smaller show mostly rounding
            probes = larger
        squares = [np.zeros((0, 2))] * len(self.states)
        is_visible = (self.count(self.moved > 0) > 0) & ~self.saturated
        for image, row in self.clean_rows.items():
            is_visible[image] &= not (self.space and type_of(self.space).hides_slope(row, self.space))
        for image in np.unique(probes["image"][is_visible[probes["image"]]]).tolist():
            own = probes[probes["image"] == image]
            margins, clean = own["margin"], self.clean_margins[image]
            if self.criterion.kinks_when_clean:  # both of a pair may rise, by a norm that bounds any slope
                margins = clean + np.sign(own["parameter"]) * np.abs(margins - clean)
            squares[image] = squared_slopes(own["parameter"], margins, noise=noise)
        seen = np.array([len(each) > 0 for each in squares])
        if seen.sum() < len(np.unique(probes["image"])) / 2:  # the few that show say nothing of the rest
            is_visible = seen
        reach = np.array([self.threat_model.reach(values) for values in self.values.tolist()])
        return np.where(is_visible & self.right, -self.clean_margins / (pooled_slopes(squares) * reach), np.nan)
