"""What every target type has."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from redloop_models.core.criteria import Misclassified
from redloop_models.core.labelling import TrueObject
from redloop_models.core.outputs import OutputSpace


class UnclearAnswer(ValueError):
    """It can be read in more than one way, and a setting must say which."""


class TargetType(ABC):
    """What a reply is. An answer is stored as one row: a few class scores, and then its details, such as boxes.

    Grading, confirmation and the validity checks see only the scores.
    """

    name: ClassVar[str]

    @abstractmethod
    def describe(self, row: np.ndarray, space: OutputSpace) -> str:
        """Say what one answer was, in a line."""

    def draw(self, picture: Image.Image, row: np.ndarray, space: OutputSpace) -> Image.Image:
        """Return the picture with its answer drawn on it. The views show that for a type that overrides this."""
        return picture

    def summarise(self, rows: Sequence[np.ndarray], space: OutputSpace) -> list[str]:
        """Return sentences for the report, from all of a campaign's answers."""
        return []

    def hides_slope(self, row: np.ndarray, space: OutputSpace) -> bool:
        """Whether this clean answer's scores say nothing of how near it is to another answer."""
        return False


class ParsedType(TargetType):
    """A type that `--output NAME` chooses, and that reads its own replies."""

    meaning: ClassVar[str]  # finishes "The rows are ..."

    def recognises(self, answer: Any) -> bool:
        """Whether this JSON is plainly of the type, and so must not be taken for class scores."""
        return False

    @abstractmethod
    def first_space(self, declared: OutputSpace | None) -> OutputSpace:
        """Return the columns of its scores, given the classes that the user named. Raise ValueError if it cannot."""

    @abstractmethod
    def read(self, answer: Any, options: Any, space: OutputSpace) -> tuple[np.ndarray, OutputSpace]:
        """Return one picture's row from its JSON, and the space with what it learnt. Raise ValueError if it cannot."""


class RelativeCriterion(Misclassified):
    """Compares an answer with the clean picture's. Class 0 is "unchanged", and every other class is a success."""

    uses_labels, kinks_when_clean = False, True
    target_type: ClassVar[str]
    option: ClassVar[str]  # that chooses it
    outcomes: ClassVar[tuple[str, ...]]  # the names of the classes
    holds: ClassVar[str] = "its answer stays near the clean one"  # finishes "An image counts while ..."
    wrong_when_clean: ClassVar[str] = "the clean picture's answer did not repeat"  # why one can be

    @abstractmethod
    def compare(self, details: np.ndarray, clean: np.ndarray, space: OutputSpace) -> Sequence[float]:
        """Return a score for each outcome."""

    def class_names(self, names: Sequence[str]) -> Sequence[str]:
        return self.outcomes

    def reference(self, label: int, goal: int | None) -> int:
        return 0


class RelativeType(ParsedType):
    """A type whose answer means something only beside the clean one. `read` leaves its scores at 0."""

    criterion: ClassVar[type[RelativeCriterion]]

    def first_space(self, declared: OutputSpace | None) -> OutputSpace:
        return OutputSpace(kind="logits", classes=len(self.criterion.outcomes), target_type=self.name)

    def fitted(self, details: np.ndarray, shape: Sequence[int]) -> np.ndarray:
        """Return the details as they are stored, once the picture's C x H x W shape is known."""
        return details

    def annotated(
        self, details: np.ndarray, objects: Sequence[TrueObject], space: OutputSpace
    ) -> tuple[np.ndarray, OutputSpace]:
        """Return a clean picture's details as they are stored, and the space, where its true objects are known."""
        raise UnclearAnswer(f"annotations are for detectors, and the output is {self.name}; leave them out")


def details_of(row: np.ndarray, space: OutputSpace) -> np.ndarray:
    return row[space.classes :]


def as_object(value: Any) -> dict[str, Any]:
    """Return a reply's JSON object, or an empty one if something else is in its place."""
    return value if isinstance(value, dict) else {}
