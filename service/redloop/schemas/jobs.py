"""The registry of kinds of job. A new kind is a file in `redloop_workers.tasks`, and an entry in `KINDS`.

The API needs the options and never the code, so an entry names its code as text.
"""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import reduce
from typing import TYPE_CHECKING, Annotated, Any, Protocol

from pydantic import BaseModel, Field, TypeAdapter

from redloop.schemas.evaluations import Dag, Survival, SurvivalCampaign, SurvivalPhotos
from redloop.schemas.forensics import AttributionTraining, Scoring, WatermarkTraining


class Lane(StrEnum):
    """Each lane has worker processes of its own, so a job never waits for one of another lane."""

    ROUNDS = "rounds"
    INPUTS = "inputs"
    EVALUATIONS = "evaluations"


class Holds(StrEnum):
    """What is in a file."""

    PICTURES = "pictures"  # a zip of them
    PICTURE = "picture"
    ARRAYS = "arrays"  # .npz or .npy
    TORCH = "torch"  # from torch.save: images or weights, which only unpickling could tell apart
    WEIGHTS = "weights"  # safetensors
    SURROGATE = "surrogate"
    DETECTOR = "detector"
    ATTRIBUTION_MODEL = "attribution-model"
    WATERMARK_MODEL = "watermark-model"
    ANNOTATIONS = "annotations"
    SHEETS = "sheets"  # a survival job's results, with its sheets to print
    RESULTS = "results"  # any other job's
    TABLE = "table"
    OTHER = "other"


@dataclass(frozen=True)
class JobKind:
    handler: str  # module:function, from an Attempt to None
    lane: Lane
    options: type[BaseModel] | None = None  # none for a job that only the service starts
    takes: Mapping[str, Sequence[Holds]] = field(default_factory=dict)  # for each option that is a file's id


def _evaluation(task: str, options: type[BaseModel], **takes: Sequence[Holds]) -> JobKind:
    return JobKind(f"redloop_workers.tasks.{task}:run", Lane.EVALUATIONS, options, takes)


_PICTURES = [Holds.PICTURES]
_WEIGHTS = [Holds.TORCH, Holds.WEIGHTS]

KINDS = {
    "plan": JobKind("redloop_workers.crafting:plan", Lane.ROUNDS),
    "craft": JobKind("redloop_workers.crafting:craft", Lane.ROUNDS),
    "assemble": JobKind("redloop_workers.crafting:assemble", Lane.ROUNDS),
    "read-images": JobKind("redloop_workers.inputs:read_upload", Lane.INPUTS),
    "load-surrogate": JobKind("redloop_workers.tasks.load_surrogate:run", Lane.INPUTS),
    "watermark-train": _evaluation("watermark_train", WatermarkTraining, images=_PICTURES),
    "watermark-evaluate": _evaluation("scoring", Scoring, images=_PICTURES, model=[Holds.WATERMARK_MODEL]),
    "watermark-predict": _evaluation("scoring", Scoring, images=_PICTURES, model=[Holds.WATERMARK_MODEL]),
    "attribution-train": _evaluation(
        "attribution_train",
        AttributionTraining,
        images=_PICTURES,
        extra=_PICTURES,
        photos=_PICTURES,
        checkpoint=_WEIGHTS,
    ),
    "attribution-evaluate": _evaluation("scoring", Scoring, images=_PICTURES, model=[Holds.ATTRIBUTION_MODEL]),
    "attribution-predict": _evaluation("scoring", Scoring, images=_PICTURES, model=[Holds.ATTRIBUTION_MODEL]),
    "dag": _evaluation(
        "dag", Dag, images=_PICTURES, annotations=[Holds.ANNOTATIONS], model=[Holds.DETECTOR, *_WEIGHTS]
    ),
    "survival": _evaluation(
        "survival", Survival, images=[Holds.PICTURES, Holds.ARRAYS, Holds.TORCH], model=[Holds.SURROGATE]
    ),
    "survival-photos": _evaluation(
        "survival_photos",
        SurvivalPhotos,
        images=[Holds.PICTURES, Holds.PICTURE],
        sheets=[Holds.SHEETS],
        model=[Holds.SURROGATE],
    ),
    "survival-campaign": JobKind("redloop_workers.sweep_jobs:run", Lane.EVALUATIONS, SurvivalCampaign),
}


def kinds_in(lane: Lane) -> list[str]:
    return [name for name, kind in KINDS.items() if kind.lane == lane]


if TYPE_CHECKING:

    class NewJob(Protocol):
        """The options of any kind that a request may start."""

        @property
        def kind(self) -> str: ...

        @property
        def files(self) -> list[int]: ...

        def model_dump(self, *, mode: str = ...) -> dict[str, Any]: ...

else:
    _OPTIONS = (kind.options for kind in KINDS.values() if kind.options)
    NewJob = Annotated[reduce(operator.or_, _OPTIONS), Field(discriminator="kind")]

REQUEST: TypeAdapter[NewJob] = TypeAdapter(NewJob)
