"""Pictures with their COCO annotations, all checked before any is attacked."""

import codecs
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import torch
from pydantic import BaseModel, ConfigDict, ValidationError
from torch import Tensor

from redloop_models.images import BadImages, decode_picture, open_collection
from redloop_models.images.image_set import MIN_SIDE, shown, some
from redloop_models.images.listing import Files
from redloop_models.images.pictures import SUFFIXES, Opener

MAX_ANNOTATION_BYTES = 2**30


class _Entry(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class _Image(_Entry):
    id: int | str
    file_name: str
    width: int | None = None
    height: int | None = None


class Annotation(_Entry):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]  # left, top, width, height
    iscrowd: bool | None = False


class _Category(_Entry):
    id: int
    name: str


class _Coco(_Entry):
    images: list[_Image]
    annotations: list[Annotation]
    categories: list[_Category]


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


@contextmanager
def open_scenes(images: Path, annotations: Path, *, limit: int | None = None) -> Iterator[Scenes]:
    """The pictures of a folder or zip that the annotations list, in the order of their names."""
    coco = _read(annotations)
    boxes = defaultdict(list)
    for annotation in coco.annotations:
        boxes[str(annotation.image_id)].append(annotation)
    with open_collection(images) as files:
        pictures = {name: opener for name, opener in files.items() if name.lower().endswith(SUFFIXES)}
        listed = _listed(pictures, coco.images)
        if not listed:
            wanted = some((image.file_name for image in coco.images), 3)
            raise BadImages(f"{images.name} has none of the pictures that {annotations.name} lists ({wanted})")
        notes = []
        if strangers := [name for name in pictures if name not in listed]:
            notes.append(f"Left out, as the annotations do not list them: {some(strangers)}.")
        if absent := len(coco.images) - len(listed):
            notes.append(f"The annotations list {absent} more pictures than were given. Those play no part.")
        scenes = []
        for name, image in list(listed.items())[:limit]:
            scenes.append(Scene(image.id, shown(name), pictures[name], boxes[str(image.id)]))
            _check_size(scenes[-1], image)
        yield Scenes(scenes, {each.id: shown(each.name) for each in coco.categories}, notes)


def _read(path: Path) -> _Coco:
    if path.stat().st_size > MAX_ANNOTATION_BYTES:
        raise ValueError(f"{path.name} is over {MAX_ANNOTATION_BYTES // 2**30} GB; keep the images that you need")
    try:
        coco = _Coco.model_validate_json(path.read_bytes().removeprefix(codecs.BOM_UTF8))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise ValueError(f"{path.name} is not a COCO annotation file: {place} {first['msg']}") from None
    image_ids, category_ids = Counter(str(each.id) for each in coco.images), Counter(e.id for e in coco.categories)
    faults: dict[str, list[object]] = {
        "images share the id": [key for key, times in image_ids.items() if times > 1],
        "categories share the id": [key for key, times in category_ids.items() if times > 1],
        "no category has the id": list({each.category_id for each in coco.annotations} - set(category_ids)),
        "a box has a negative size on image": [each.image_id for each in coco.annotations if min(each.bbox[2:]) < 0],
    }
    for fault, culprits in faults.items():
        if culprits:
            raise ValueError(f"{path.name}: {fault} {some(culprits)}")
    return coco


def _listed(pictures: Files, images: list[_Image]) -> dict[str, _Image]:
    """Either path may have more leading folders than the other."""
    by_file_name = defaultdict(list)
    for name in pictures:
        by_file_name[PurePosixPath(name).name].append(PurePosixPath(name).parts)
    found: dict[str, _Image] = {}
    for image in images:
        wanted = PurePosixPath(unicodedata.normalize("NFC", image.file_name).replace("\\", "/"))
        paths = [p for p in by_file_name[wanted.name] if p[-len(wanted.parts) :] == wanted.parts[-len(p) :]]
        names = ["/".join(path) for path in ([wanted.parts] if wanted.parts in paths else paths)]
        if len(names) > 1:
            raise BadImages(f"the annotations' {shown(image.file_name)} could be {some(names)}; give one folder")
        if names and found.setdefault(names[0], image) is not image:
            raise BadImages(f"the annotations list {shown(names[0])} twice")
    return {name: found[name] for name in pictures if name in found}


def _check_size(scene: Scene, image: _Image) -> None:
    height, width = scene.decode().shape[1:]
    if (image.width or width, image.height or height) != (width, height):
        raise BadImages(
            f"{scene.name} is {width}x{height} once upright, but its boxes are for {image.width}x{image.height}"
        )
    if min(width, height) < MIN_SIDE:
        raise BadImages(f"{scene.name} is {width}x{height}, and each side needs {MIN_SIDE} px")
