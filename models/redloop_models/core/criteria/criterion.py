"""What every criterion has."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from redloop_models.core.outputs import OutputSpace, filled, found_nothing

_SMALLEST_SHARE = 1e-6


class ClassSets(NamedTuple):
    """A loss, as N x K masks: the rank-th highest score of the rising classes, less the highest of the falling ones."""

    rising: np.ndarray
    falling: np.ndarray
    rank: int = 1


class Criterion(ABC):
    """Turns an output into a margin, which is above 0 when the target is fooled.

    The margin is always one score less another, and `contrast` says which two. `loss` gives the same margin in
    a form that a strategy can take of any model of the scores, with gradients.
    """

    name: ClassVar[str]
    uses_labels: ClassVar[bool] = True
    peaks_when_clean: ClassVar[bool] = False  # every change raises the margin, as it does for a distance
    kinks_when_clean: ClassVar[bool] = False  # a change and its opposite may both raise the margin
    fooled_by_nothing: ClassVar[bool] = False  # a reply of "nothing found" is a success

    @classmethod
    @abstractmethod
    def chosen_by(cls, options: Any) -> Self | None:
        """Return the criterion, if a campaign's options ask for it."""

    @abstractmethod
    def contrast(self, scores: np.ndarray, references: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return, for rows of finite scores, the class that must rise, and the class that must fall."""

    @abstractmethod
    def describe(self) -> str:
        """Say what counts as success, for a report."""

    def loss(self, scores: np.ndarray, references: np.ndarray) -> ClassSets:
        """Return the classes that an attack should raise and lower, given the clean pictures' finite scores.

        They are the pair that `contrast` gives. Override this if other classes could take the place of either.
        """
        rising, falling = self.contrast(scores, references)
        return ClassSets(mask(scores, rising), mask(scores, falling))

    def scores(self, logits: np.ndarray, space: OutputSpace) -> np.ndarray:
        """Reduce the target's rows to the classes that this criterion tells apart, or raise ValueError."""
        if space.kind != "top-k" or space.certainty is None:
            return logits
        # Where only the first class has a score, the rest of the probability stands for its rivals.
        unknown, first = np.isnan(logits), np.fmax.reduce(logits, axis=1, keepdims=True)
        rest = np.minimum(np.log(np.maximum(-np.expm1(first), _SMALLEST_SHARE)), first - 0.1)
        return np.where(unknown & ((~unknown).sum(axis=1, keepdims=True) == 1), rest, logits)

    def class_names(self, names: Sequence[str]) -> Sequence[str]:
        """Name the columns of `scores`, given the names of the target's classes."""
        return names

    def reference(self, label: int, goal: int | None) -> int:
        """Return the class that an image's margin is about."""
        return label

    def is_right(self, clean_margin: float, prediction: int, label: int) -> bool:
        """Whether the target does its job on a clean image."""
        return clean_margin <= 0

    def margins(self, scores: np.ndarray, references: np.ndarray) -> np.ndarray:
        known, rows = filled(scores), np.arange(len(scores))
        rising, falling = self.contrast(known, references)
        margins = known[rows, rising].astype(np.float64) - known[rows, falling]
        return np.where(found_nothing(scores), 1.0, margins) if self.fooled_by_nothing else margins


def mask(scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Mark one class in each row."""
    return np.arange(scores.shape[1]) == classes[:, None]


def rivals(scores: np.ndarray, classes: np.ndarray, place: int = 1) -> np.ndarray:
    """Return, for each row, the class in that place among the others."""
    others = scores.copy()
    others[np.arange(len(scores)), classes] = -np.inf
    return others.argmax(axis=1) if place == 1 else np.argpartition(others, -place, axis=1)[:, -place]
