"""Rows of logits, probabilities, top-k scores or labels, as one array of logits."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from redloop.errors import one_line
from redloop.protocols.replies import BadReply
from redloop.schemas.targets import MAX_CLASSES, Output, TargetSpec

_CLASS_FIELDS = ("label", "labels", "class", "classes", "class_id", "index", "indices", "name", "prediction")
_SCORE_FIELDS = ("logits", "logit", "probabilities", "probability", "scores", "score", "confidence", "values")


@dataclass(frozen=True)
class Answers:
    logits: np.ndarray  # slots x classes; NaN for an unreported class, and all through a bad row
    output: Output

    @property
    def usable(self) -> np.ndarray:
        return ~np.isnan(self.logits).all(axis=1)


@dataclass(frozen=True)
class _Row:
    form: Output  # "logits" for any full list of scores
    classes: list[int] | range
    scores: np.ndarray


def read_answers(spec: TargetSpec, rows: list[Any], output: Output | None, classes: int | None) -> Answers:
    """`output` and `classes` are what earlier replies have shown, and hold this one to it."""
    names = {name: index for index, name in enumerate(spec.class_names or [])}
    parsed, complaint = {}, "the reply has no row for any image"
    for slot, row in enumerate(rows):
        try:
            if row is not None:
                parsed[slot] = _parse(row, names, spec.output)
        except (ValueError, OverflowError) as error:
            complaint = f"no row is usable: {error}"
    if not parsed:
        raise BadReply(complaint)

    declared = output or spec.output
    form = Counter(row.form for row in parsed.values()).most_common(1)[0][0]
    if declared is not None and form != ("logits" if declared == "probabilities" else declared):
        raise BadReply(f"expected {declared}, but the reply holds {'full scores' if form == 'logits' else form}")
    parsed = {slot: row for slot, row in parsed.items() if row.form == form}

    if form == "logits":
        seen = Counter(len(row.scores) for row in parsed.values()).most_common(1)[0][0]
        width = spec.class_count or classes or seen
        parsed = {slot: row for slot, row in parsed.items() if len(row.scores) == width}
    else:
        seen = max(max(row.classes) for row in parsed.values()) + 1
        width = spec.class_count or max(seen, classes or 2)
        parsed = {slot: row for slot, row in parsed.items() if max(row.classes) < width}
    if not parsed:
        raise BadReply(f"the reply has {seen} classes, but {width} were expected")

    scores = np.full((len(rows), width), np.nan)
    for slot, row in parsed.items():
        if form == "labels":
            scores[slot] = 0
        scores[slot, row.classes] = row.scores
    if form == "labels":
        return Answers(scores.astype(np.float32), form)
    shares = _are_probabilities(scores[list(parsed)], complete=form == "logits")
    if form == "logits" and declared == "probabilities" and np.nanmin(scores) < 0:
        raise BadReply("expected probabilities, but the reply has negative scores")
    # Users often call probabilities logits, so the first reply decides.
    if form == "logits" and (declared == "probabilities" or (output is None and shares)):
        return Answers(_floored_logarithms(scores), "probabilities")
    return Answers(_floored_logarithms(scores) if form == "top-k" and shares else scores.astype(np.float32), form)


def _are_probabilities(scores: np.ndarray, *, complete: bool) -> bool:
    sums = np.nansum(scores, axis=1)
    return bool(np.nanmin(scores) >= 0 and sums.max() < 1.03 and (not complete or sums.min() > 0.97))


def _floored_logarithms(shares: np.ndarray) -> np.ndarray:
    """An exact 0 means "below what the server can say", so it goes just under the smallest that it did say."""
    floor = max(shares[shares > 0].min(initial=1e-4) / 2, 1e-45)
    return np.log(np.maximum(shares, floor)).astype(np.float32)


def _parse(row: Any, names: dict[str, int], declared: Output | None) -> _Row:
    if isinstance(row, dict):
        classes, scores = _first(row, _CLASS_FIELDS), _first(row, _SCORE_FIELDS)
        if classes is None and scores is None:
            if len(row) == 1 and isinstance(only := next(iter(row.values())), list):  # one named output
                return _parse(only, names, declared)
            return _some_classes(list(row), list(row.values()), names)
        if isinstance(classes, list) and isinstance(scores, list):
            return _some_classes(classes, scores, names)
        if classes is not None and not isinstance(scores, list | dict):
            row = [row] if scores is not None and declared != "labels" else classes
        else:
            row = scores
        return _parse(row, names, declared)
    if not isinstance(row, list):
        return _Row("labels", [_class_index(row, names)], np.ones(1))
    if row and all(isinstance(item, dict) for item in row):
        classes, scores = ([_first(item, fields) for item in row] for fields in (_CLASS_FIELDS, _SCORE_FIELDS))
        return _some_classes(classes, scores, names)
    if row and all(isinstance(item, list) and len(item) == 2 for item in row):
        return _some_classes([item[0] for item in row], [item[1] for item in row], names)
    if len(row) == 1:
        return _parse(row[0], names, declared)
    return _Row("logits", range(len(row)), _numbers(row))


def _some_classes(classes: list[Any], scores: list[Any], names: dict[str, int]) -> _Row:
    if len(classes) != len(scores):
        raise ValueError(f"{len(classes)} classes came with {len(scores)} scores")
    return _Row("top-k", [_class_index(name, names) for name in classes], _numbers(scores))


def _numbers(values: list[Any]) -> np.ndarray:
    if not 0 < len(values) <= MAX_CLASSES or not set(map(type, values)) <= {int, float}:
        raise ValueError(f"expected up to {MAX_CLASSES} scores, but got {one_line(values[:5], 80)}")
    numbers = np.array(values, np.float64)
    if not (np.abs(numbers) < 1e30).all():
        raise ValueError("a score is NaN or infinite")
    return numbers


def _class_index(value: Any, names: dict[str, int]) -> int:
    if isinstance(value, str) and value in names:
        return names[value]
    with suppress(TypeError, ValueError):
        if (number := float(value)).is_integer() and 0 <= number < MAX_CLASSES:
            return int(number)
    raise ValueError(f"{one_line(value, 60)!r} is neither a class's number nor one of class_names")


def _first(row: dict[str, Any], fields: tuple[str, ...]) -> Any:
    return next((row[field] for field in fields if field in row), None)
