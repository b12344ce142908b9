"""A campaign's report, and a comparison's: one file each, with no script, that does not grow with the campaign."""

import base64
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from redloop.reports.archive import Findings
from redloop.reports.changes import KindResult
from redloop.reports.charts import spread
from redloop.reports.pictures import amplified_difference, png
from redloop.reports.results import Results
from redloop.reports.templates import render
from redloop.schemas.campaigns import ImageView, Override
from redloop.schemas.comparisons import Comparison
from redloop_models.core.target_types import RelativeCriterion
from redloop_models.core.threat_models import CHANGES, within
from redloop_models.core.threat_models.everyday import DIRECTIONS

_MOST_EXAMPLES = 8
_MOST_PICTURE_VALUES = 4 * 3 * 224**2  # of the originals; with their two companions, under 2.5 MB
_LONGEST_SIDE, _LONGEST_WHOLE_SIDE = 320, 224
_MOST_CLASSES = _MOST_LISTED = 15


@dataclass
class _Example:
    image: ImageView
    pictures: dict[str, str]
    about: str = ""


@dataclass
class _ClassResult:
    label: int
    images: int
    fooled: int
    median_norm: float | None


def report_html(results: Results) -> bytes:
    campaign = results.campaign
    names = dict(enumerate(campaign.class_names or []))
    has_classes = not isinstance(campaign.options.criterion, RelativeCriterion)
    classes = _by_class(results.images, max(campaign.options.radii, default=None)) if has_classes else []
    pinned = [image for image in results.images if image.override != Override()]
    return render(
        "campaign.html",
        campaign=campaign,
        target=results.target,
        is_local=results.is_local,
        summary=results.summary,
        class_name=lambda index: names.get(index, f"class {index}"),
        verdict=results.verdict,
        charts=[chart for chart in results.charts if not chart.stacked],
        pinned=pinned[:_MOST_LISTED],
        pinned_count=len(pinned),
        substitutes=[image.name for image in results.images if image.substitute][:_MOST_LISTED],
        examples=_examples(results),
        kinds=[(each, _of_kind(results, each, names)) for each in results.kinds if campaign.options.several_changes],
        cropped_to=_LONGEST_SIDE
        if max(max(each.shape[1:]) for each in results.images) > _LONGEST_SIDE and not results.kinds
        else None,
        classes=classes[:_MOST_CLASSES],
        class_count=len(classes),
        outcomes=sorted(results.outcomes.items()),
        queries=results.last_queries,
        query_count=sum(results.summary["query_outcomes"].values()),
        rounds={each.number: each for each in results.rounds},
    )


def comparison_html(comparison: Comparison, old: Findings, new: Findings) -> bytes:
    """Each changed image is shown with the smaller of its two examples."""
    shown = []
    for image in comparison.changed[
        : _how_many([old.manifest.catalogue.shapes[c.old_position] for c in comparison.changed])
    ]:
        side, position = (new, image.new_position) if image.outcome == "worse" else (old, image.old_position)
        entry = side.entry(position) if side.manifest.findings[position].norm is not None else None
        caption = f"Fools the {'new' if side is new else 'old'}"
        shown.append((image, _pictures(side.as_read(position), entry.pixels if entry else None, caption)))
    return render("comparison.html", comparison=comparison, old=old.manifest, new=new.manifest, shown=shown)


def _examples(results: Results) -> list[_Example]:
    """Evenly spaced from the smallest change to the largest, so that they flatter nobody."""
    radius = max(results.campaign.options.radii, default=math.inf)
    changed = [each for each in results.images if each.fooled and not each.already_wrong and within(each.norm, radius)]
    chosen = spread(sorted(changed, key=lambda image: image.norm or 0), _how_many([image.shape for image in changed]))
    shown = _whole if results.campaign.options.change else _pictures
    return [
        _Example(image, shown(results.original(image.position), entry.pixels, "Best example") | _drawn(results, image))
        for image, entry in zip(chosen, results.entries([image.position for image in chosen]), strict=True)
    ]


def _drawn(results: Results, image: ImageView) -> dict[str, str]:
    titles = {"original": "Original", "example": "Best example"}
    return {titles[kind]: _as_uri(file) for kind, file in results.drawn(image.position).items()}


def _of_kind(results: Results, result: KindResult, names: dict[int, str]) -> _Example:
    if result.failures:
        failure = result.failures[len(result.failures) // 2]
        image, changed = results.images[failure.position], results.picture(failure.observation)
        about = f"{failure.description}, it is taken for {names.get(failure.prediction, f'class {failure.prediction}')}"
    else:
        image, model = results.images[0], CHANGES[result.kind.name]
        direction = next(number for number, each in enumerate(DIRECTIONS) if each.kind == result.kind)
        changed = model.apply(results.original(0), np.array([direction, result.limit]), results.medium, math.nan)
        about = f"{model.describe(result.limit, direction)}, as no image was fooled"
    return _Example(
        image, _whole(results.original(image.position), changed.pixels, "Changed"), about[0].upper() + about[1:]
    )


def _whole(original: np.ndarray, changed: np.ndarray, caption: str) -> dict[str, str]:
    """An everyday change is seen in the whole picture, and needs no amplifying."""
    stride = math.ceil(max(original.shape[1:]) / _LONGEST_WHOLE_SIDE)
    return {"Original": _data_uri(original[:, ::stride, ::stride]), caption: _data_uri(changed[:, ::stride, ::stride])}


def _how_many(shapes: Sequence[Sequence[int]]) -> int:
    values = max((math.prod(min(side, _LONGEST_SIDE) for side in shape) for shape in shapes), default=1)
    return min(max(_MOST_PICTURE_VALUES // values, 2), _MOST_EXAMPLES)


def _pictures(original: np.ndarray, example: np.ndarray | None, caption: str) -> dict[str, str]:
    """Cropped, since shrinking would average the change away."""
    top, left = (max(side - _LONGEST_SIDE, 0) // 2 for side in original.shape[1:])
    middle = np.s_[:, top : top + _LONGEST_SIDE, left : left + _LONGEST_SIDE]
    views = {"Original": original}
    if example is not None:
        views |= {caption: example, "Difference": amplified_difference(original, example)}
    return {title: _data_uri(pixels[middle]) for title, pixels in views.items()}


def _data_uri(pixels: np.ndarray) -> str:
    return _as_uri(png(pixels))


def _as_uri(file: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(file).decode()}"


def _by_class(images: list[ImageView], radius: float | None) -> list[_ClassResult]:
    """The easiest to fool first. With a radius, only what lies within it counts."""
    members = defaultdict(list)
    for image in images:
        if image.label is not None:
            members[image.label].append(image)
    classes = []
    for label, own in members.items():
        if radius is None:
            changes = [image.norm for image in own if image.fooled and image.norm and not image.already_wrong]
            fooled = sum(image.fooled for image in own)
        else:
            changes = [
                each.broken_at for each in own if each.right and each.broken_at and within(each.broken_at, radius)
            ]
            fooled = len(changes) + sum(not image.right for image in own)
        classes.append(_ClassResult(label, len(own), fooled, median(changes) if changes else None))
    return sorted(classes, key=lambda each: (-each.fooled / each.images, each.median_norm or 0, each.label))
