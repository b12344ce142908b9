"""A stored data set: its catalogue, and its images."""

import math
from collections import Counter
from functools import lru_cache, partial
from typing import Self, cast

import numpy as np
from pydantic import BaseModel

from redloop.schemas.inputs import ClassCount
from redloop.store import Store
from redloop.store.tables import Dataset
from redloop_models.core.labelling import Labelling, TrueObject
from redloop_models.core.packing import PackedImages, Shape
from redloop_models.core.pictures import from_levels

_CACHE_BYTES = 256 * 2**20


class Catalogue(BaseModel, from_attributes=True):
    """A data set without its pixels. Where there are `class_names`, the labels index them."""

    ids: list[int]
    names: list[str]
    labels: list[int] | None
    class_names: list[str] | None
    shapes: list[Shape] = []
    labelling: Labelling = Labelling()
    objects: list[list[TrueObject]] | None = None  # each image's, from its annotations

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        """Only mixed sizes are stored one by one."""
        return cls.model_validate({"shapes": [dataset.shape] * dataset.count} | dataset.catalogue)

    def class_name(self, label: int) -> str:
        """As the data set has it, whatever the target calls it."""
        return self.class_names[label] if self.class_names else self.labelling.numbered_names.get(label, str(label))

    def class_counts(self) -> list[ClassCount]:
        counts = sorted(Counter(self.labels or ()).items())
        return [ClassCount(name=self.class_name(label), count=count) for label, count in counts]


def true_objects(dataset: Dataset, position: int) -> list[TrueObject] | None:
    """Return one image's annotated objects. The catalogue is read only if the data set has annotations."""
    if not (dataset.details or {}).get("objects"):
        return None
    return [TrueObject(*each) for each in dataset.catalogue["objects"][position]]


class Originals:
    """A data set's images, each read when it is asked for. The latest are kept, up to 256 MB."""

    def __init__(self, store: Store, dataset: Dataset) -> None:
        blobs, key = store.blobs, str(dataset.pixels_blob)
        size = (dataset.details or {}).get("packed_bytes")
        packed = PackedImages(partial(blobs.part, key), size, dataset.count) if size else None
        self.shapes = packed.shapes if packed else [cast(Shape, tuple(dataset.shape))] * dataset.count

        held = _CACHE_BYTES // (5 * max(map(math.prod, set(self.shapes))))
        # Only one large photo fits as floats, and unpacking it again would cost more than converting it.
        levels = packed and lru_cache(max(held, 3))(packed.__getitem__)

        @lru_cache(held)
        def read(position: int) -> np.ndarray:
            return from_levels(levels(position)) if levels else blobs.rows(key, [position])[0]

        self._read = read

    def __len__(self) -> int:
        return len(self.shapes)

    def __getitem__(self, position: int) -> np.ndarray:
        """C x H x W float32 in [0, 1]. It is shared with later callers, so do not change it."""
        return self._read(range(len(self))[position])
