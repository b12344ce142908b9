"""A detector's boxes. It is fooled when an object that it found in the clean picture is missed.

A row's details are six numbers a box: its class in `space.vocabulary`, its score, and its left, top, right and bottom
as shares of the picture's sides. With annotations, a clean picture's row ends with its true objects, in the same form
but with a negative mark in place of a score.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from PIL import Image, ImageDraw
from pydantic import BaseModel, Field, model_validator

from redloop_models.core.labelling import TrueObject
from redloop_models.core.outputs import MAX_CLASSES, OutputSpace, class_key
from redloop_models.core.target_types.target_type import (
    RelativeCriterion,
    RelativeType,
    UnclearAnswer,
    as_object,
    details_of,
)

LEAST_OVERLAP = 0.5  # intersection over union
GONE = 1.5  # the margin of an object that has no box at all
OBJECT, CROWD, _ANNOTATED = -1, -2, -3  # the marks. The last is there even where a picture has no true object
_OVERLAP_WEIGHT = 20  # log odds for each unit of overlap that a box lacks
_MOST_BOXES, _DEPTH = 300, 10
_SHARES, _OVERHANG = 1.5, 1.25  # coordinates up to the first are shares; boxes may pass the picture's edge a little

BoxFormat = Literal["xyxy", "xywh", "cxcywh", "yxyx", "xxyy"]
_NAMED_CORNERS: dict[tuple[str, ...], BoxFormat | None] = {
    ("xmin", "ymin", "xmax", "ymax"): "xyxy",
    ("x1", "y1", "x2", "y2"): "xyxy",
    ("x0", "y0", "x1", "y1"): "xyxy",
    ("left", "top", "right", "bottom"): "xyxy",
    ("leftcol", "toprow", "rightcol", "bottomrow"): "xyxy",
    ("left", "top", "width", "height"): "xywh",
    ("xmin", "ymin", "width", "height"): "xywh",
    ("originx", "originy", "width", "height"): "xywh",
    ("cx", "cy", "w", "h"): "cxcywh",
    ("cx", "cy", "width", "height"): "cxcywh",
    ("xcenter", "ycenter", "width", "height"): "cxcywh",
    ("centerx", "centery", "width", "height"): "cxcywh",
    ("x", "y", "width", "height"): None,
    ("x", "y", "w", "h"): None,
}
_NAMED_LISTS: dict[str, BoxFormat] = {"xyxy": "xyxy", "xyxyn": "xyxy", "detectionboxes": "yxyx", "box2d": "yxyx"}
_BOX_KEY = re.compile("box|rect|bound|xyxy|xywh|coord|location|position")
_SCORES = re.compile("prob|logit|score|output|pred")
_CLASS_KEYS = ["name", "label", "classname", "tagname", "displayname", "class", "category", "object", "description"]
_CLASS_KEYS += ["detectionclass", "classid", "categoryid", "labelid", "cls"]
_SCORE_KEYS = ["score", "confidence", "conf", "probability", "prob", "value", "detectionscore"]


class BoxOptions(BaseModel):
    box_format: BoxFormat | None = Field(
        None, description="The order of a box's four numbers, where the reply does not say. c is for the centre"
    )
    box_scale: float | None = Field(
        None, gt=0, description="The coordinate of the picture's far edge, such as 1000. Default: 1, or its pixels"
    )


class MissedOptions(BaseModel):
    confidence: float | None = Field(
        None, gt=0, lt=1, description="For boxes: success is that an object no longer has a box with this score"
    )
    object_class: str | None = Field(
        None, min_length=1, max_length=200, description="For boxes: only objects of this class count"
    )
    object_goal: Literal["surest", "every", "relabel"] = Field(
        "surest", description="For boxes: hide the surest object, hide every one, or give the surest a wrong class"
    )

    @model_validator(mode="after")
    def _with_a_confidence(self) -> Self:
        if self.confidence is None and (self.object_class or self.object_goal != "surest"):
            raise ValueError("object_class and object_goal need a confidence")
        return self


@dataclass(frozen=True)
class Missed(RelativeCriterion):
    """A box holds its object by (log odds of its score - those of the confidence) * (2 * IoU - 1).

    So a box that drifts shows in the margin, as one that fades does. Where either factor is negative, the worse counts.
    """

    name, option = "missed", "confidence"
    target_type = "boxes"
    outcomes = ("found", "missed", "no object")
    holds = "the detector finds its object"
    wrong_when_clean = "the detector finds no object to hide"
    confidence: float
    object_class: str | None = None
    goal: str = "surest"

    @classmethod
    def chosen_by(cls, options: MissedOptions) -> Self | None:  # type: ignore[override]
        return (
            None if options.confidence is None else cls(options.confidence, options.object_class, options.object_goal)
        )

    def objects(self, clean: np.ndarray, space: OutputSpace) -> np.ndarray:
        """Return the boxes that must be hidden, the surest first. A true object has the score of its best match."""
        if (boxes := true_boxes(clean)) is None:
            boxes = detected(clean)
        else:
            boxes = boxes[boxes[:, 1] == OBJECT]
            boxes[:, 1] = matched_scores(clean, boxes)
        wanted = [self.object_class is None or _plain(self.object_class) == _plain(name) for name in space.vocabulary]
        boxes = boxes[(boxes[:, 1] >= np.float32(self.confidence)) & np.array(wanted, bool)[boxes[:, 0].astype(int)]]
        boxes = boxes[(boxes[:, 4:] > boxes[:, 2:4]).all(axis=1)]
        return boxes[np.argsort(-boxes[:, 1], kind="stable")][: None if self.goal == "every" else 1]

    def margins_of(self, details: np.ndarray, objects: np.ndarray) -> np.ndarray:
        """Return each object's margin, which is above 0 once the goal is met for it."""
        boxes = detected(details)
        lead = _log_odds(boxes[:, 1]) - _log_odds(np.float32(self.confidence))
        spare = overlaps(objects[:, 2:], boxes[:, 2:]) - LEAST_OVERLAP
        holds = np.minimum(lead, _OVERLAP_WEIGHT * spare)
        holds = np.where(holds > 0, lead * spare / (1 - LEAST_OVERLAP), holds)
        is_own = objects[:, :1] == boxes[:, 0]
        margins = -np.max(holds, axis=1, where=is_own, initial=-GONE)
        if self.goal == "relabel":
            return np.minimum(margins, np.max(holds, axis=1, where=~is_own, initial=-GONE))
        return margins

    def compare(self, details: np.ndarray, clean: np.ndarray, space: OutputSpace) -> Sequence[float]:
        if not len(objects := self.objects(clean, space)):
            return 0, np.nan, GONE
        return 0, float(self.margins_of(details, objects).min()), np.nan

    def describe(self) -> str:
        which = f"{'Every' if self.goal == 'every' else 'The surest'} {self.object_class or 'object'}"
        fate = "gets only a wrong class" if self.goal == "relabel" else "is missed"
        return f"{which} {fate} at a confidence of {self.confidence:g}"


class Boxes(RelativeType):
    name = "boxes"
    meaning = "boxes, which need a confidence"
    criterion = Missed

    def recognises(self, answer: Any) -> bool:
        return any(found.score is not None for found in _Finder().at(answer))

    def first_space(self, declared: OutputSpace | None) -> OutputSpace:
        names = tuple(map(class_key, declared.names)) if declared else ()
        return super().first_space(declared).changed(vocabulary=names)

    def read(self, answer: Any, options: Any, space: OutputSpace) -> tuple[np.ndarray, OutputSpace]:
        finder = _Finder()
        found, names = list(finder.at(answer)), list(space.vocabulary)
        if not found and not finder.saw_a_gap:
            raise ValueError("the reply has no boxes, and no empty list of them; set output_name to their path")
        boxes = np.zeros((len(found), 6))
        for box, each in zip(boxes, found, strict=True):
            if each.score is None:
                raise UnclearAnswer("a box has no score; set output_name to a JMESPath that gives label, score and box")
            box[:] = _column(each.label, names, options.class_names or ()), each.score, *_corners(each, options)
        boxes[:, 1] /= 100 if boxes[:, 1].max(initial=0) > 1 else 1
        if not np.isfinite(boxes).all() or ((boxes[:, 1] < 0) | (boxes[:, 1] > 1)).any() or len(names) > MAX_CLASSES:
            raise ValueError("a box's score is not from 0 to 1 or to 100, or its corners are not finite")
        if (boxes[:, 4:] < boxes[:, 2:4]).any():
            raise UnclearAnswer("a box ends before it starts; set --box-format to the order of its numbers")
        boxes = boxes[np.argsort(-boxes[:, 1], kind="stable")[:_MOST_BOXES]]
        return np.concatenate([np.zeros(space.classes), boxes.ravel()]), _with_names(space, names)

    def fitted(self, details: np.ndarray, shape: Sequence[int]) -> np.ndarray:
        boxes = details.reshape(-1, 6).copy()
        if boxes[:, 2:].max(initial=0) > _SHARES:
            boxes[:, 2:] /= [shape[2], shape[1]] * 2
        if len(boxes) and ((boxes[:, 2:4] + boxes[:, 4:]).max() / 2 > 1 or np.median(boxes[:, 4:]) > _OVERHANG):
            raise UnclearAnswer(
                f"a box lies outside its picture of {shape[2]} x {shape[1]} pixels; "
                "set --box-scale to the units of the coordinates, or --box-format to their order"
            )
        return boxes.ravel()

    def annotated(
        self, details: np.ndarray, objects: Sequence[TrueObject], space: OutputSpace
    ) -> tuple[np.ndarray, OutputSpace]:
        names = list(space.vocabulary)
        boxes = [(_column(each.name, names), CROWD if each.crowd else OBJECT, *each[1:5]) for each in objects]
        marked = np.array([*boxes, (0, _ANNOTATED, 0, 0, 0, 0)], np.float32)
        return np.concatenate([details, marked.ravel()]), _with_names(space, names)

    def describe(self, row: np.ndarray, space: OutputSpace) -> str:
        boxes = detected(details_of(row, space))
        shown = [_caption(box, space) for box in boxes[:4]] + [f"and {len(boxes) - 4} more"] * (len(boxes) > 4)
        return ", ".join(shown) or "nothing found"

    def draw(self, picture: Image.Image, row: np.ndarray, space: OutputSpace) -> Image.Image:
        drawn = picture.convert("RGB")
        pen, width = ImageDraw.Draw(drawn), max(max(drawn.size) // 200, 1)
        for box in () if (truth := true_boxes(details_of(row, space))) is None else truth[truth[:, 1] == OBJECT]:
            pen.rectangle((box[2:].clip(0, 1) * (drawn.size * 2)).tolist(), outline="white")
        for box in detected(details_of(row, space))[:20][::-1]:
            corners, colour = (
                (box[2:].clip(0, 1) * (drawn.size * 2)).tolist(),
                f"hsl({137 * int(box[0]) % 360},90%,60%)",
            )
            text = {"xy": corners[:2], "text": _caption(box, space), "font_size": 6 + 5 * width}
            pen.rectangle(corners, outline=colour, width=width)
            pen.rectangle(pen.textbbox(**text), fill=colour)
            pen.text(**text, fill="black")
        return drawn


def detected(details: np.ndarray) -> np.ndarray:
    """Return the boxes that the detector gave, N x 6."""
    boxes = details.reshape(-1, 6)
    return boxes[boxes[:, 1] >= 0]


def true_boxes(clean: np.ndarray) -> np.ndarray | None:
    """Return the true objects and crowds in a clean picture's details, or None where there are no annotations."""
    boxes = clean.reshape(-1, 6)
    return boxes[np.isin(boxes[:, 1], [OBJECT, CROWD])] if _ANNOTATED in boxes[:, 1] else None


def matched_scores(details: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """Return, for each object, the highest score of a box that has its class and overlaps it enough; 0 if none does."""
    boxes = detected(details)
    matches = (objects[:, :1] == boxes[:, 0]) & (overlaps(objects[:, 2:], boxes[:, 2:]) >= LEAST_OVERLAP)
    return (matches * boxes[:, 1]).max(axis=1, initial=0)


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the intersection over union of each of the first corners with each of the second."""
    low, high = np.maximum(first[:, None, :2], second[:, :2]), np.minimum(first[:, None, 2:], second[:, 2:])
    shared = (high - low).clip(min=0).prod(axis=2)
    areas = [(each[:, 2:] - each[:, :2]).prod(axis=1) for each in (first, second)]
    return shared / np.maximum(areas[0][:, None] + areas[1] - shared, 1e-12)


class _Found(NamedTuple):
    label: Any
    score: float | None
    numbers: Sequence[float]
    format: BoxFormat | None


class _Finder:
    """Walks a reply. A box takes the class and the score that lie nearest to it, above it or beside it."""

    saw_a_gap = False  # an empty list or object, where boxes could have been

    def at(self, node: Any, label: Any = None, score: Any = None, key: str = "", depth: int = 0) -> Iterator[_Found]:
        self.saw_a_gap |= node in ([], {}) and not key.startswith(("meta", "error", "warning", "parent"))
        if depth > _DEPTH:
            return
        if depth and _is_yolo_row(node):
            yield _Found(node[5], node[4], node[:4], None)
        elif isinstance(node, list) and node and isinstance(node[0], list | dict):
            for each in node:
                yield from self.at(each, label, score, key, depth + 1)
        elif isinstance(node, dict):
            yield from self._in_object(node, label, score, key, depth)

    def _in_object(self, node: dict[str, Any], label: Any, score: Any, key: str, depth: int) -> Iterator[_Found]:
        fields = {_plain(name): value for name, value in node.items()}
        if "concepts" in as_object(fields.get("data")) and "regioninfo" in fields:  # Clarifai
            for concept in as_object(fields["data"])["concepts"]:
                yield from self.at(as_object(concept) | as_object(fields["regioninfo"]), depth=depth + 1)
            return
        label, score = _first(fields, _CLASS_KEYS, label, str, int), _first(fields, _SCORE_KEYS, score, int, float)
        lists = {name: value for name, value in fields.items() if _are_numbers(value, 4)}
        if corners := _named_corners(fields):
            is_roboflow = key == "predictions" and {"class", "confidence"} <= fields.keys()
            yield _Found(label, score, corners[0], corners[1] or ("cxcywh" if is_roboflow else None))
        elif columns := _columns(fields):
            yield from columns
        elif name := next((name for name in lists if _BOX_KEY.search(name)), None):
            yield _Found(label, score, lists[name], _NAMED_LISTS.get(name))
        elif len(lists) == 1 and fields.keys() - lists.keys() == {"score"} and not _SCORES.search(min(lists)):
            # TorchServe, whose key is the class
            yield _Found(next(name for name in node if name != "score"), score, lists[min(lists)], "xyxy")
        else:
            for name, value in fields.items():
                if name not in ("input", "request", "shape"):
                    yield from self.at(value, label, score, name, depth + 1)


def _is_yolo_row(node: Any) -> bool:
    """Four coordinates, a score and a class, and not the shares of six classes."""
    if not _are_numbers(node, 6) or any(abs(sum(node) / total - 1) < 1e-3 for total in (1, 100)):
        return False
    return min(node[2:4]) > 0 and 0 < node[4] <= 1 and node[5] >= 0 and float(node[5]).is_integer()


def _named_corners(fields: dict[str, Any]) -> tuple[list[float], BoxFormat | None] | None:
    for names, order in _NAMED_CORNERS.items():
        if _are_numbers(numbers := [fields.get(name) for name in names], 4):
            return numbers, order  # type: ignore[return-value]
    points = fields.get("normalizedvertices") or fields.get("vertices")
    if isinstance(points, list) and len(points) > 1:  # Google leaves out a coordinate of 0
        xs, ys = ([as_object(point).get(axis, 0) for point in points] for axis in "xy")
        if _are_numbers(xs + ys, 2 * len(points)):
            return [min(xs), min(ys), max(xs), max(ys)], "xyxy"
    return None


def _columns(fields: dict[str, Any]) -> list[_Found]:
    """{"boxes": [[...], ...], "scores": [...], "labels": [...]}"""
    plurals = {re.sub("(?<=ss)es$|s$", "", name): value for name, value in fields.items()}
    for name, boxes in fields.items():
        if _BOX_KEY.search(name) and isinstance(boxes, list) and boxes and all(_are_numbers(each, 4) for each in boxes):
            same = {
                key: value for key, value in plurals.items() if isinstance(value, list) and len(value) == len(boxes)
            }
            labels, scores = (_first(same, keys, [None] * len(boxes), list) for keys in (_CLASS_KEYS, _SCORE_KEYS))
            order = "xxyy" if {"bboxes", "displaynames"} <= fields.keys() else _NAMED_LISTS.get(name)  # Vertex AI
            scores = [each if type(each) in (int, float) else None for each in scores]
            return [_Found(*each, order) for each in zip(labels, scores, boxes, strict=True)]
    return []


def _corners(found: _Found, options: BoxOptions) -> np.ndarray:
    a, b, c, d = found.numbers
    orders = {
        "xyxy": (a, b, c, d),
        "xywh": (a, b, a + c, b + d),
        "cxcywh": (a - c / 2, b - d / 2, a + c / 2, b + d / 2),
        "yxyx": (b, a, d, c),
        "xxyy": (a, c, b, d),
    }
    if (order := options.box_format or found.format) is None:
        raise UnclearAnswer(
            f"the box {a:g}, {b:g}, {c:g}, {d:g} could be read in several ways. Choose with --box-format: xyxy for two "
            "corners, xywh for a corner and a size, cxcywh for a centre and a size, or yxyx or xxyy for other orders"
        )
    return np.array(orders[order], np.float64) / (options.box_scale or 1)


def _column(label: Any, names: list[str], class_names: Sequence[str] = ()) -> int:
    """It adds a name that is new. A number is a place among the user's class names, if there are any."""
    label = int(label) if isinstance(label, float) and label.is_integer() else label
    if type(label) is int and 0 <= label < len(class_names):
        label = class_names[label]
    name = "".join(filter(str.isprintable, class_key("object" if label is None else str(label)[:200])))
    if name in names:
        return names.index(name)
    if _plain(name) and _plain(name) in (alike := [*map(_plain, names)]):  # such as dining_table and dining table
        return alike.index(_plain(name))
    names.append(name)
    return len(names) - 1


def _with_names(space: OutputSpace, names: Sequence[str]) -> OutputSpace:
    return space if len(names) == len(space.vocabulary) else space.changed(vocabulary=tuple(names))


def _caption(box: np.ndarray, space: OutputSpace) -> str:
    return f"{space.vocabulary[int(box[0])]} {box[1]:.2f}"


def _first(fields: dict[str, Any], keys: Sequence[str], otherwise: Any, *types: type) -> Any:
    return next((fields[key] for key in keys if type(fields.get(key)) in types), otherwise)


def _are_numbers(values: Any, count: int) -> bool:
    is_list = isinstance(values, list) and len(values) == count
    return is_list and all(type(each) in (int, float) and abs(each) < 1e9 for each in values)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name[:100].lower())


def _log_odds(shares: np.ndarray | np.floating) -> np.ndarray:
    kept = np.clip(np.float64(shares), 5e-5, 1 - 5e-5)
    return np.log(kept / (1 - kept))
