"""report.html: one file to hand on. It has no script, loads nothing, and does not grow with the campaign."""

import base64
import math
from collections import defaultdict
from dataclasses import dataclass
from statistics import median

import numpy as np

from redloop.reports import report_charts
from redloop.reports.pictures import amplified_difference, png
from redloop.reports.report_charts import spread
from redloop.reports.results import Results
from redloop.reports.templates import render
from redloop.schemas.campaigns import ImageView

_MOST_EXAMPLES = 8
_MOST_PICTURE_VALUES = 4 * 3 * 224**2  # of the originals; with their two companions, under 2.5 MB
_LONGEST_SIDE = 320
_MOST_CLASSES = 15


@dataclass
class _Example:
    image: ImageView
    pictures: dict[str, str]


@dataclass
class _ClassResult:
    label: int
    images: int
    fooled: int
    median_l2: float | None


def report_html(results: Results) -> bytes:
    campaign = results.campaign
    names = dict(enumerate(campaign.class_names or []))
    classes = _by_class(results.images)
    return render(
        "campaign.html",
        campaign=campaign,
        target=results.target,
        summary=results.summary,
        class_name=lambda index: names.get(index, f"class {index}"),
        curve=report_charts.robustness_chart(results.curve),
        scores=report_charts.score_chart(results.rounds),
        examples=_examples(results),
        cropped_to=_LONGEST_SIDE if max(max(image.shape[1:]) for image in results.images) > _LONGEST_SIDE else None,
        classes=classes[:_MOST_CLASSES],
        class_count=len(classes),
        outcomes=sorted(results.outcomes.items()),
        queries=results.last_queries,
        query_count=sum(results.summary["query_outcomes"].values()),
        rounds={each.number: each for each in results.rounds},
    )


def _examples(results: Results) -> list[_Example]:
    """Evenly spaced from the smallest change to the largest, so that they flatter nobody."""
    changed = sorted(
        (image for image in results.images if image.fooled and image.norm), key=lambda image: image.norm or 0
    )
    if not changed:
        return []
    values = max(math.prod(min(side, _LONGEST_SIDE) for side in image.shape) for image in changed)
    chosen = spread(changed, min(max(_MOST_PICTURE_VALUES // values, 2), _MOST_EXAMPLES))

    examples = []
    for image, entry in zip(chosen, results.entries([image.position for image in chosen]), strict=True):
        original, example = results.original(image.position), entry.pixels
        # Cropped, since shrinking would average the change away.
        top, left = (max(side - _LONGEST_SIDE, 0) // 2 for side in image.shape[1:])
        middle = np.s_[:, top : top + _LONGEST_SIDE, left : left + _LONGEST_SIDE]
        views = {"Original": original, "Best example": example, "Difference": amplified_difference(original, example)}
        examples.append(_Example(image, {title: _data_uri(pixels[middle]) for title, pixels in views.items()}))
    return examples


def _data_uri(pixels: np.ndarray) -> str:
    return f"data:image/png;base64,{base64.b64encode(png(pixels)).decode()}"


def _by_class(images: list[ImageView]) -> list[_ClassResult]:
    """The easiest to fool first."""
    members = defaultdict(list)
    for image in images:
        if image.label is not None:
            members[image.label].append(image)
    classes = []
    for label, own in members.items():
        changes = [image.norm for image in own if image.fooled and image.norm]
        fooled = sum(image.fooled for image in own)
        classes.append(_ClassResult(label, len(own), fooled, median(changes) if changes else None))
    return sorted(classes, key=lambda each: (-each.fooled / each.images, each.median_l2 or 0, each.label))
