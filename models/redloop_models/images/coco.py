"""COCO annotation files, and which pictures their boxes belong to."""

import codecs
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import PurePosixPath

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from redloop_models.core.labelling import TrueObject
from redloop_models.images.image_set import BadImages, shown, some
from redloop_models.images.listing import PictureFile
from redloop_models.images.pictures import Opener, read_header

MAX_ANNOTATION_BYTES = 2**30
_OVERHANG = 0.02  # of a picture's side: annotators' boxes often pass its edge by a pixel or two
_MOST_OUTSIDE = 0.2  # some sets box the part of an object that the frame cuts off


class _CocoEntry(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class _Image(_CocoEntry):
    id: int | str
    file_name: str
    width: int | None = None
    height: int | None = None


class Annotation(_CocoEntry):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]  # left, top, width, height
    iscrowd: bool | None = False
    area: float | None = Field(None, exclude=True)


class _Category(_CocoEntry):
    id: int
    name: str


class _Coco(_CocoEntry):
    images: list[_Image]
    annotations: list[Annotation]
    categories: list[_Category]


class Annotations:
    """An annotation file, joined to those of the pictures that it lists."""

    def __init__(self, name: str, opener: Opener, pictures: list[PictureFile]) -> None:
        self._name, self.coco = name, _read(name, opener)
        self.pictures = {picture.name: picture for picture in pictures}
        self.listed = _listed(self.pictures, self.coco.images)
        if not self.listed:
            wanted = some((image.file_name for image in self.coco.images), 3)
            raise BadImages(f"the images have none of the pictures that {name} lists ({wanted})")
        self.boxes: Mapping[str, list[Annotation]] = defaultdict(list)  # by the image's id
        for annotation in self.coco.annotations:
            self.boxes[str(annotation.image_id)].append(annotation)
        self.categories = {each.id: shown(each.name) for each in self.coco.categories}
        self.notes = []
        if strangers := [name for name in self.pictures if name not in self.listed]:
            self.notes.append(f"Left out, as the annotations do not list them: {some(strangers)}.")
        if absent := len(self.coco.images) - len(self.listed):
            self.notes.append(f"The annotations list {absent} more pictures than were given. Those play no part.")

    def checked_sizes(self, names: list[str]) -> list[tuple[int, int]]:
        """Return these pictures' widths and heights. Raise ValueError unless the boxes fit them."""
        own = [read_header(name, self.pictures[name].opener).size for name in names]
        sizes = {str(each.id): (each.width, each.height) for each in self.coco.images if each.width and each.height}
        for name, (width, height) in zip(names, own, strict=True):
            image = self.listed[name]
            if (image.width or width, image.height or height) != (width, height):
                theirs = f"{image.width}x{image.height}"
                raise BadImages(f"{shown(name)} is {width}x{height} once upright, but its boxes are for {theirs}")
            sizes[str(image.id)] = width, height
        self.notes += _check_boxes(self._name, self.coco.annotations, sizes)
        return own

    def true_objects(self, names: list[str]) -> list[list[TrueObject]]:
        """Return each of these pictures' objects."""

        def scaled(box: Annotation, size: tuple[int, int]) -> TrueObject:
            left, top, width, height = box.bbox
            edges = (np.array([left, top, left + width, top + height]) / (size * 2)).round(6).tolist()
            return TrueObject._make([self.categories[box.category_id], *edges, bool(box.iscrowd)])

        sized = zip(names, self.checked_sizes(names), strict=True)
        objects = [[scaled(box, size) for box in self.boxes[str(self.listed[name].id)]] for name, size in sized]
        if all(each.crowd for own in objects for each in own):
            raise BadImages(f"{self._name} has no object in any of these pictures")
        return objects


def _read(name: str, opener: Opener) -> _Coco:
    with opener() as file:
        content = file.read(MAX_ANNOTATION_BYTES + 1)
    if len(content) > MAX_ANNOTATION_BYTES:
        raise ValueError(f"{name} is over {MAX_ANNOTATION_BYTES // 2**30} GB; keep the images that you need")
    try:
        coco = _Coco.model_validate_json(content.removeprefix(codecs.BOM_UTF8))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise ValueError(f"{name} is not a COCO annotation file: {place} {first['msg']}") from None
    image_ids, category_ids = Counter(str(each.id) for each in coco.images), Counter(e.id for e in coco.categories)
    orphans = [each.image_id for each in coco.annotations if str(each.image_id) not in image_ids]
    faults: dict[str, list[object]] = {
        "images share the id": [key for key, times in image_ids.items() if times > 1],
        "categories share the id": [key for key, times in category_ids.items() if times > 1],
        "no category has the id": list({each.category_id for each in coco.annotations} - set(category_ids)),
        f"{len(orphans)} boxes name no image; no image has the id": list(dict.fromkeys(orphans)),
        "a box has a negative size on image": [each.image_id for each in coco.annotations if min(each.bbox[2:]) < 0],
    }
    for fault, culprits in faults.items():
        if culprits:
            raise ValueError(f"{name}: {fault} {some(culprits)}")
    return coco


def _check_boxes(file: str, annotations: list[Annotation], sizes: dict[str, tuple[int, int]]) -> list[str]:
    """Refuses boxes that are corners or shares of the picture, which pass for COCO's left, top, width and height."""
    known = [each for each in annotations if str(each.image_id) in sizes]
    if not known:
        return []
    boxes, limits = np.array([each.bbox for each in known]), np.array([sizes[str(each.image_id)] for each in known])
    starts, extents, limits = boxes[:, :2], boxes[:, 2:], limits * (1 + _OVERHANG) + 1
    outside = (starts + extents > limits).any(axis=1)
    expected = "COCO's boxes are [left, top, width, height] in pixels"
    if boxes.max() <= 1:
        raise ValueError(f"{file}: every box is within one pixel, as if given in shares of the picture; {expected}")
    if (extents > starts).all() and (extents <= limits).all():
        areas, as_corners = np.array([each.area or np.nan for each in known]), (extents - starts).prod(axis=1)
        by_area = (
            np.isclose(areas, as_corners, rtol=0.01).all()
            and not np.isclose(areas, extents.prod(axis=1), rtol=0.01).all()
        )
        if outside.any() or by_area:
            sign = f"{outside.sum()} boxes reach far outside the picture" if outside.any() else "the areas do not fit"
            raise ValueError(f"{file}: {sign}, but all would fit as corners; {expected}, so convert them")
    culprits = some(dict.fromkeys(each.image_id for each, out in zip(known, outside, strict=True) if out))
    fault = f"{outside.sum()} of {len(known)} boxes reach far outside the picture, on image {culprits}"
    if outside.mean() > _MOST_OUTSIDE:
        raise ValueError(f"{file}: {fault}; {expected}, from their top left corner")
    return [f"{fault}."] if outside.any() else []


def _listed(pictures: dict[str, PictureFile], images: list[_Image]) -> dict[str, _Image]:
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
