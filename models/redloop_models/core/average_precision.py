"""mAP and recall, from pycocotools."""

import io
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

RECALL_AT = (0.5, 0.7, 0.85)


def average_precision(
    truths: list[dict[str, Any]], results: list[dict[str, Any]], images: int, categories: list[int]
) -> dict[str, Any]:
    """Evaluate boxes in COCO's form, whose images are numbered from 0.

    It takes all sizes of box, and 100 detections an image and class. `by_class` has the categories that have a box.
    """
    with redirect_stdout(io.StringIO()):
        evaluator = COCOeval(*(_indexed(rows, images, categories) for rows in (truths, results)), "bbox")
        settings = evaluator.params
        settings.areaRng, settings.areaRngLbl, settings.maxDets = settings.areaRng[:1], ["all"], [100]
        evaluator.evaluate()
        evaluator.accumulate()
    precision, recall = evaluator.eval["precision"][..., 0, 0], evaluator.eval["recall"][..., 0, 0]
    levels = {str(level): int(np.abs(settings.iouThrs - level).argmin()) for level in RECALL_AT}

    def figures(columns: np.ndarray | int) -> dict[str, Any]:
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
