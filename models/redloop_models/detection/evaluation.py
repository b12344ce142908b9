"""mAP and recall, from pycocotools."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.ops import box_convert

from redloop_models.detection.annotations import Scene
from redloop_models.detection.classes import Classes
from redloop_models.detection.interface import Boxes
from redloop_models.supervision import Summary

RECALL_AT = (0.5, 0.7, 0.85)


def coco_results(image_id: int | str, found: Boxes, classes: Classes) -> list[dict[str, Any]]:
    rows = zip(box_convert(found.corners, "xyxy", "xywh").tolist(), found.classes.tolist(), found.scores, strict=True)
    return [
        {"image_id": image_id, "category_id": classes.category_of[index], "bbox": box, "score": float(score)}
        for box, index, score in rows
        if index in classes.category_of
    ]


def evaluate(scenes: Sequence[Scene], found: Sequence[Boxes], classes: Classes) -> Summary:
    """Over all sizes of box, with 100 detections an image and class. `by_class` has the categories that have a box."""
    truths = [
        each.model_dump() | {"image_id": position}
        for position, scene in enumerate(scenes)
        for each in scene.annotations
    ]
    results = [row for position, boxes in enumerate(found) for row in coco_results(position, boxes, classes)]
    categories = sorted(set(classes.category_of.values()))
    with redirect_stdout(io.StringIO()):
        evaluator = COCOeval(*(_indexed(rows, len(scenes), categories) for rows in (truths, results)), "bbox")
        settings = evaluator.params
        settings.areaRng, settings.areaRngLbl, settings.maxDets = settings.areaRng[:1], ["all"], [100]
        evaluator.evaluate()
        evaluator.accumulate()
    precision, recall = evaluator.eval["precision"][..., 0, 0], evaluator.eval["recall"][..., 0, 0]
    levels = {str(level): int(np.abs(settings.iouThrs - level).argmin()) for level in RECALL_AT}

    def figures(columns: np.ndarray | int) -> Summary:
        recalls = {level: float(recall[row, columns].mean()) for level, row in levels.items()}
        return {"ap": float(precision[..., columns].mean()), "recall": recalls}

    present = np.flatnonzero(recall[0] >= 0)
    return figures(present) | {"by_class": {categories[column]: figures(column) for column in present.tolist()}}


def _indexed(rows: list[dict[str, Any]], images: int, categories: list[int]) -> COCO:
    """Ids count from 1, since pycocotools takes a match with id 0 for none."""
    coco = COCO()
    coco.dataset = {
        "images": [{"id": position} for position in range(images)],
        "categories": [{"id": key} for key in categories],
        "annotations": [
            row
            | {"id": number, "area": row["bbox"][2] * row["bbox"][3], "iscrowd": int(row.get("iscrowd") or 0)}
            | {"bbox": list(row["bbox"])}
            for number, row in enumerate(rows, 1)
        ],
    }
    coco.createIndex()
    return coco
