"""report.html: one file to hand on. It has no script, loads nothing, and does not grow with the campaign."""

import base64
from collections import Counter, defaultdict
from dataclasses import dataclass
from statistics import median

import numpy as np

from redloop.reports import report_charts
from redloop.reports.pictures import amplified_difference, png
from redloop.reports.report_charts import spread
from redloop.reports.results import Results
from redloop.reports.templates import render
from redloop.schemas.campaigns import ImageView
from redloop.schemas.states import Action

_MOST_EXAMPLES = 8
_MOST_PICTURE_VALUES = 4 * 3 * 224**2  # of the originals; with their two companions, under 2.5 MB
_LONGEST_SIDE = 320
_MOST_CLASSES = 15
_MOST_CALLS = 40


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
    queries = [call for call in results.calls if call.action == Action.QUERY]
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
        cropped_to=_LONGEST_SIDE if max(campaign.shape[1:]) > _LONGEST_SIDE else None,
        classes=classes[:_MOST_CLASSES],
        class_count=len(classes),
        outcomes=sorted(Counter((call.action, call.outcome) for call in results.calls).items()),
        queries=queries[-_MOST_CALLS:],
        query_count=len(queries),
        rounds={each.number: each for each in results.rounds},
    )


def _examples(results: Results) -> list[_Example]:
    """Evenly spaced from the smallest change to the largest, so that they flatter nobody."""
    changed = sorted((image for image in results.images if image.l2), key=lambda image: image.l2 or 0)
    if not changed:
        return []
    channels, *sides = results.campaign.shape
    height, width = (min(side, _LONGEST_SIDE) for side in sides)
    chosen = spread(changed, min(max(_MOST_PICTURE_VALUES // (channels * height * width), 2), _MOST_EXAMPLES))
    # Cropped, since shrinking would average the change away.
    top, left = (sides[0] - height) // 2, (sides[1] - width) // 2
    middle = np.s_[:, top : top + height, left : left + width]

    examples = []
    for image, original, example in zip(chosen, *results.pairs([image.position for image in chosen]), strict=True):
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
        changes = [image.l2 for image in own if image.l2]
        fooled = sum(image.fooled for image in own)
        classes.append(_ClassResult(label, len(own), fooled, median(changes) if changes else None))
    return sorted(classes, key=lambda each: (-each.fooled / each.images, each.median_l2 or 0, each.label))
