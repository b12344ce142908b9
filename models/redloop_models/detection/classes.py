"""Which of a detector's classes is which of the annotations' categories."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches

import torch
from torchvision.ops import box_convert

from redloop_models.detection.annotations import Scene, Scenes
from redloop_models.detection.interface import Boxes, Detector
from redloop_models.images.image_set import shown, some

BACKGROUND = "background"
_UNUSED = "N/A"  # COCO's detectors keep the gaps in its ids under this name


@dataclass(frozen=True)
class Classes:
    category_of: dict[int, int]
    names: dict[int, str]  # of every class that means something
    notes: list[str]

    def objects(self, scene: Scene) -> Boxes:
        """Those to attack: not crowds, which the evaluation ignores."""
        class_of = {category: index for index, category in self.category_of.items()}
        kept = [each for each in scene.annotations if not each.iscrowd and each.category_id in class_of]
        corners = box_convert(torch.tensor([each.bbox for each in kept]).view(-1, 4), "xywh", "xyxy")
        classes = torch.tensor([class_of[each.category_id] for each in kept], dtype=torch.long)
        return Boxes(corners, classes, torch.ones(len(kept)))

    def named(self, name: str, detector: Detector) -> int:
        known = {BACKGROUND: detector.background} | {_plain(each): index for index, each in self.names.items()}
        if _plain(name) not in known:
            hints = get_close_matches(_plain(name), known) or known
            raise ValueError(f"the detector has no class {shown(name)!r}; try {some(hints)}")
        return known[_plain(name)]


def match_classes(detector: Detector, data: Scenes, names: Sequence[str] = ()) -> Classes:
    """By name, if the classes have names. Else in order, if there are as many as categories. Else by id."""
    own, categories = detector.object_classes, data.categories
    used = {each.category_id for scene in data.scenes for each in scene.annotations if not each.iscrowd}
    if not used:
        raise ValueError("these pictures have no annotated box, so there is nothing to attack")
    if names and len(names) != len(own):
        raise ValueError(f"{len(names)} class names were given, and the detector has {len(own)} besides the background")
    if names := names or detector.class_names or ():
        named = {index: shown(name) for index, name in zip(own, names, strict=True) if name != _UNUSED}
        ids = {_plain(name): key for key, name in sorted(categories.items(), key=lambda item: item[0] in used)}
        matched = {index: ids[_plain(name)] for index, name in named.items() if _plain(name) in ids}
        unknown = [categories[key] for key in sorted(used - set(matched.values()))]
        if len(unknown) == len(used):
            raise ValueError(
                f"the detector's classes ({some(named.values())}) are not the annotations' ({some(unknown)}); "
                "if they only go by other names, give those with --class"
            )
        notes = [f"Left out of every figure, as the detector has no such class: {some(unknown, 20)}."]
        return Classes(matched, named, notes if unknown else [])

    if len(own) == len(categories):
        matched, how = dict(zip(own, sorted(categories), strict=True)), "the categories in the order of their ids"
    elif used <= set(own):
        matched, how = {index: index for index in own if index in categories}, "the categories' ids"
    else:
        raise ValueError(
            f"the detector's {len(own)} classes have no names, and fit neither the number of categories "
            f"({len(categories)}) nor their ids; name them in order with --class"
        )
    named = {index: categories[key] for index, key in matched.items()}
    return Classes(matched, named, [f"The detector's classes have no names, and were taken to be {how}."])


def _plain(name: str) -> str:
    return name.strip().casefold().replace("_", " ")
