"""What every criterion has."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from redloop_models.core.outputs import OutputSpace, filled

_SMALLEST_SHARE = 1e-6


class Criterion(ABC):
    """Turns an output into a margin, which is above 0 when the target is fooled.

    The margin is always one score less another, and `contrast` says which two. So a strategy can take the same
    margin, and its gradient, of any model of the scores.
    """

    name: ClassVar[str]
    uses_labels: ClassVar[bool] = True

    @classmethod
    @abstractmethod
    def chosen_by(cls, options: Any) -> Self | None:
        """The criterion, if a campaign's options ask for it."""

    @abstractmethod
    def contrast(self, scores: np.ndarray, references: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For rows of finite scores: the class that must rise, and the class that must fall."""

    @abstractmethod
    def describe(self) -> str:
        """What counts as success, for a report."""

    def scores(self, logits: np.ndarray, space: OutputSpace) -> np.ndarray:
        """The target's rows in the classes that this criterion tells apart. Raises ValueError if it cannot."""
        if space.kind != "top-k" or space.certainty is None:
            return logits
        # Where only the first class has a score, the rest of the probability stands for its rivals.
        unknown, first = np.isnan(logits), np.fmax.reduce(logits, axis=1, keepdims=True)
        rest = np.minimum(np.log(np.maximum(-np.expm1(first), _SMALLEST_SHARE)), first - 0.1)
        return np.where(unknown & ((~unknown).sum(axis=1, keepdims=True) == 1), rest, logits)

    def class_names(self, names: Sequence[str]) -> Sequence[str]:
        """Of the columns of `scores`, given the target's."""
        return names

    def reference(self, label: int, goal: int | None) -> int:
        """The class that an image's margin is about."""
        return label

    def is_right(self, clean_margin: float, prediction: int, label: int) -> bool:
        """Whether the target does its job on a clean image."""
        return clean_margin <= 0

    def margins(self, scores: np.ndarray, references: np.ndarray) -> np.ndarray:
        known, rows = filled(scores), np.arange(len(scores))
        rising, falling = self.contrast(known, references)
        return known[rows, rising].astype(np.float64) - known[rows, falling]


def rivals(scores: np.ndarray, classes: np.ndarray, place: int = 1) -> np.ndarray:
    """For each row, the class in that place among the others."""
    others = scores.copy()
    others[np.arange(len(scores)), classes] = -np.inf
    return others.argmax(axis=1) if place == 1 else np.argpartition(others, -place, axis=1)[:, -place]
