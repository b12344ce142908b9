"""Pictures with their COCO annotations, all checked before any is attacked."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath

import torch
from torch import Tensor

from redloop_models.core.limits import MIN_SIDE
from redloop_models.core.outputs import class_key
from redloop_models.images import BadImages, decode_picture, list_pictures
from redloop_models.images.coco import Annotation, Annotations
from redloop_models.images.image_set import shown, some
from redloop_models.images.listing import left_out
from redloop_models.images.pictures import Opener


@dataclass(frozen=True)
class Scene:
    id: int | str
    name: str
    opener: Opener
    annotations: list[Annotation]

    def decode(self) -> Tensor:
        """3 x H x W uint8."""
        return torch.from_numpy(decode_picture(self.name, self.opener).copy())


@dataclass(frozen=True)
class Scenes:
    scenes: list[Scene]
    categories: dict[int, str]
    notes: list[str]

    def merged_by_name(self) -> "Scenes":
        """With one category for each name that has boxes, for a detector whose classes are matched by name."""
        used = sorted({each.category_id for scene in self.scenes for each in scene.annotations})
        first: dict[str, int] = {}
        kept = {key: first.setdefault(class_key(self.categories[key]).replace("_", " "), key) for key in used}
        repeated = {key: self.categories[key] for key in used if kept[key] != key}
        if not repeated:
            return self

        def renumbered(boxes: list[Annotation]) -> list[Annotation]:
            return [box.model_copy(update={"category_id": kept[box.category_id]}) for box in boxes]

        return Scenes(
            [replace(scene, annotations=renumbered(scene.annotations)) for scene in self.scenes],
            {key: name for key, name in self.categories.items() if key not in repeated},
            [*self.notes, f"Categories that share a name count as one: {some(dict.fromkeys(repeated.values()))}."],
        )


@contextmanager
def open_scenes(images: Path, annotations: Path, *, limit: int | None = None) -> Iterator[Scenes]:
    """The pictures of a folder or zip that the annotations list, in the order of their names."""
    with list_pictures(images) as listing:
        known = Annotations(annotations.name, partial(io.FileIO, annotations), listing.pictures)
        names, scenes = list(known.listed)[:limit], []
        for name, (width, height) in zip(names, known.checked_sizes(names), strict=True):
            if min(width, height) < MIN_SIDE:
                raise BadImages(f"{shown(name)} is {width}x{height}, and each side needs {MIN_SIDE} px")
            image_id = known.listed[name].id
            scenes.append(Scene(image_id, shown(name), known.pictures[name].opener, known.boxes[str(image_id)]))
            scenes[-1].decode()  # a damaged file must not stop the attack half way
        others = left_out([name for name in listing.others if PurePosixPath(name).name != annotations.name])
        yield Scenes(scenes, known.categories, others + known.notes)
