"""A local detector's boxes in COCO's form, and their mAP and recall."""

from collections.abc import Sequence
from typing import Any

from torchvision.ops import box_convert

from redloop_models.core.average_precision import average_precision
from redloop_models.detection.annotations import Scene
from redloop_models.detection.classes import Classes
from redloop_models.detection.interface import Boxes
from redloop_models.supervision import Summary


def coco_results(image_id: int | str, found: Boxes, classes: Classes) -> list[dict[str, Any]]:
    rows = zip(box_convert(found.corners, "xyxy", "xywh").tolist(), found.classes.tolist(), found.scores, strict=True)
    return [
        {"image_id": image_id, "category_id": classes.category_of[index], "bbox": box, "score": float(score)}
        for box, index, score in rows
        if index in classes.category_of
    ]


def evaluate(scenes: Sequence[Scene], found: Sequence[Boxes], classes: Classes) -> Summary:
    truths = [
        each.model_dump() | {"image_id": position}
        for position, scene in enumerate(scenes)
        for each in scene.annotations
    ]
    results = [row for position, boxes in enumerate(found) for row in coco_results(position, boxes, classes)]
    categories = sorted(set(classes.category_of.values()))
    return average_precision(truths, results, len(scenes), categories)
