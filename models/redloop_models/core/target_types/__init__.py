"""What a target's reply is. A target type is one file, and its entry in the list and its options in the bases below."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from redloop_models.core import criteria
from redloop_models.core.labelling import TrueObject
from redloop_models.core.outputs import Answers, OutputSpace
from redloop_models.core.target_types.boxes import Boxes, BoxOptions, MissedOptions
from redloop_models.core.target_types.class_scores import ClassScores
from redloop_models.core.target_types.embedding import Embedding, SimilarityOptions
from redloop_models.core.target_types.target_type import (
    ParsedType,
    RelativeCriterion,
    RelativeType,
    TargetType,
    UnclearAnswer,
    details_of,
)
from redloop_models.core.target_types.text import Text, TextOptions

__all__ = [
    "TARGET_TYPES",
    "CriterionOptions",
    "ParsedType",
    "ReadingOptions",
    "RelativeCriterion",
    "RelativeType",
    "TargetType",
    "UnclearAnswer",
    "compared",
    "details_of",
    "require_fit",
    "type_of",
]

TARGET_TYPES: dict[str, TargetType] = {each.name: each for each in (ClassScores(), Text(), Embedding(), Boxes())}


class ReadingOptions(BoxOptions, TextOptions):
    """A target's settings, for the types that have some."""


class CriterionOptions(MissedOptions, SimilarityOptions, criteria.CriterionOptions):
    """A campaign's options that choose its criterion, with those of the target types."""

    def _chosen(self) -> list[criteria.Criterion]:
        own = (each.criterion.chosen_by(self) for each in TARGET_TYPES.values() if isinstance(each, RelativeType))
        return [*super()._chosen(), *filter(None, own)]


def type_of(space: OutputSpace) -> TargetType:
    return TARGET_TYPES[space.target_type]


def require_fit(criterion: criteria.Criterion, space: OutputSpace | None) -> None:
    """Raise ValueError unless the criterion is one for the target's type. Without a space, that is class scores."""
    kind = type_of(space) if space else ClassScores()
    if isinstance(criterion, RelativeCriterion) and criterion.target_type != kind.name:
        raise ValueError(f"{criterion.option} is for another type of target; set output to {criterion.target_type}")
    if isinstance(kind, RelativeType) and not isinstance(criterion, kind.criterion):
        raise ValueError(f"output is {kind.name}, so say what counts as success with --{kind.criterion.option}")


def compared(
    answers: Answers,
    criterion: criteria.Criterion | None,
    images: Sequence[int],
    shapes: Sequence[Sequence[int]],
    clean: dict[int, np.ndarray],
    true_objects: Callable[[int], Sequence[TrueObject] | None] = lambda image: None,
) -> Answers:
    """Return the answers with their scores, where those depend on the clean pictures' rows. Raise UnclearAnswer.

    `images` and `shapes` have an entry for each row. An image that is not in `clean` is compared with itself, and
    its row keeps its `true_objects`.
    """
    kind, space = type_of(answers.space), answers.space
    if not isinstance(kind, RelativeType) or answers.details is None:
        return answers
    logits, details = answers.logits.copy(), list(answers.details)
    for slot in np.flatnonzero(answers.usable).tolist():
        own = kind.fitted(details[slot], shapes[slot])
        if images[slot] not in clean and (objects := true_objects(images[slot])) is not None:
            own, space = kind.annotated(own, objects, space)
        details[slot] = own
        if isinstance(criterion, RelativeCriterion):
            reference = details_of(clean[images[slot]], space) if images[slot] in clean else own
            logits[slot] = criterion.compare(own, reference, space)
    return replace(answers, logits=logits, space=space, details=details)
