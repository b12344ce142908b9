"""Decides what a reply's numbers are, and lays them out as logits over the classes known so far."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from redloop.errors import one_line
from redloop.protocols.class_numbers import ClassNumbers
from redloop.protocols.documents import AmbiguousReply, BadReply
from redloop.protocols.protocol import CommonOptions
from redloop.protocols.rows import Row, is_score_field, parse_row
from redloop_models.core.outputs import Answers, Output, OutputSpace

_SLACK = 0.03  # rounded shares do not add up exactly
_ENOUGH_TO_TELL_TAGS = 8  # fewer logits than this may all lie in [0, 1] by chance
_NEARLY_ZERO = 0.05  # sigmoids come this close to 0, and other scores that do would also cross it
_LARGEST_USUAL_LOGIT = 30
_SHARE_FIELD = re.compile("prob|conf|percent", re.IGNORECASE)
_SHAPES = {
    "logits": ("scores", "number"),
    "probabilities": ("scores", "number"),
    "top-k": ("named", "ranking"),
    "tags": ("named", "scores"),
    "labels": ("label",),
}
_HOLDS = {
    "scores": "full scores",
    "named": "named scores",
    "label": "labels",
    "ranking": "a ranking",
    "number": "one score",
}


def read_answers(spec: CommonOptions, nodes: list[Any], known: OutputSpace | None) -> Answers:
    """The first reply decides the kind of output, and later ones are held to it."""
    rows, complaint = {}, "the reply has no row for any image"
    for slot, node in enumerate(nodes):
        try:
            if node is not None:
                rows[slot] = parse_row(node)
        except ValueError as error:
            complaint = str(error)
    if not rows:
        raise BadReply(complaint)

    rows = _disambiguated(spec, rows, known)
    shape = Counter(row.shape for row in rows.values()).most_common(1)[0][0]
    rows = {slot: row for slot, row in rows.items() if row.shape == shape}
    expected = known.kind if known else spec.output
    if expected and (known or shape == "label" or expected == "labels") and shape not in _SHAPES.get(expected, ()):
        raise BadReply(f"expected {expected}, but the reply holds {_HOLDS[shape]}; set output to what it gives")

    if shape == "number":
        scores, space = _two_classes(spec, rows, known)
    elif shape == "scores":
        scores, space = _all_classes(spec, rows, known)
    else:
        scores, space = _some_classes(spec, rows, known)
    logits = np.full((len(nodes), space.classes), np.nan)
    for slot, row in scores.items():
        logits[slot] = row
    if space.certainty is not None:
        logits = _logarithms(
            logits / space.certainty, finest=1e-7 if shape == "number" or space.kind == "tags" else 1e-4
        )
    return Answers(logits.astype(np.float32), space)


def _disambiguated(spec: CommonOptions, rows: dict[int, Row], known: OutputSpace | None) -> dict[int, Row]:
    """Whole numbers may be classes or scores."""
    expected = known.kind if known else spec.output
    numbers = [row for row in rows.values() if row.shape == "number"]
    lists = [row for row in rows.values() if row.shape == "scores"]
    if expected is None:
        are_labels = _are_labels(numbers, spec.declared_space)
        if lists and all(map(_could_be_ranking, lists)) and not _add_up_to(100, [row.scores for row in lists]):
            raise AmbiguousReply(
                f"{one_line(lists[0].scores[:5].astype(int).tolist())} could be classes, best first, or scores; "
                "set output to top-k or logits"
            )
    else:
        are_labels = expected == "labels"

    def settled(row: Row) -> Row:
        if row.shape == "number" and are_labels and _are_whole(row.scores):
            return Row("label", [int(row.scores[0])])
        if row.shape == "number" and expected in ("top-k", "tags"):
            return Row("named", [row.called or "score"], row.scores, is_table=True)
        if row.shape == "scores" and expected in ("top-k", "labels") and _could_be_ranking(row):
            row = Row("ranking", row.scores.astype(int).tolist())
        if row.shape == "label" and expected == "top-k" and not (known and known.certainty):
            return replace(row, shape="ranking")
        if expected == "labels" and row.classes and row.shape != "label":
            return Row("label", [row.classes[row.scores.argmax() if row.shape == "named" else 0]])
        if expected == "labels" and row.shape == "scores" and spec.output == "labels":
            return Row("label", [int(row.scores.argmax())])
        return row

    return {slot: settled(row) for slot, row in rows.items()}


def _are_labels(numbers: list[Row], declared: OutputSpace | None) -> bool:
    """0.0 and 1.0 are a saturated sigmoid, and 0 and 1 are classes, unless their field says otherwise."""
    if not all(_are_whole(row.scores) for row in numbers):
        return False
    if declared and declared.classes > 2:
        return True
    if any(is_score_field(row.called) or _names_a_class(row.called) for row in numbers):
        return False
    return all(row.whole for row in numbers) or any(row.scores[0] > 1 for row in numbers)


def _names_a_class(called: str) -> bool:
    return bool(called) and not re.search("output|result|pred|class|label|data|argmax|^y$", called, re.IGNORECASE)


def _are_whole(numbers: np.ndarray) -> bool:
    return bool(((numbers >= 0) & (numbers == np.rint(numbers))).all())


def _could_be_ranking(row: Row) -> bool:
    if is_score_field(row.called) or not _are_whole(row.scores) or len(set(row.scores)) < len(row.scores):
        return False
    return row.whole or row.scores.max() > 1


def _two_classes(
    spec: CommonOptions, rows: dict[int, Row], known: OutputSpace | None
) -> tuple[dict[int, np.ndarray], OutputSpace]:
    """One sigmoid, or its logit, is the second of two classes."""
    values, called = np.concatenate([row.scores for row in rows.values()]), next(iter(rows.values())).called
    declared = known or spec.declared_space
    if declared and declared.classes != 2:
        raise BadReply(f"the reply has one score, which is 2 classes, but {declared.classes} were expected")
    if len({row.called for row in rows.values()}) > 1 or (
        known and called and known.names and not spec.class_names and known.index_of(called) != 1
    ):
        raise BadReply("the reply's one score changes its name; if that is the best class, set output to top-k")
    if known is None:
        certainty = None if spec.output == "logits" else _certainty(spec, values, called)
        if certainty is None and spec.output is None and values.min() >= 0 and "logit" not in called.lower():
            raise AmbiguousReply(
                f"{values.max():g} could be a logit or a percentage; set output to logits or percentages"
            )
        names = tuple(spec.class_names or ()) or ((f"not {_tidy(called)}", _tidy(called)) if called else ())
        known = OutputSpace(
            kind="probabilities" if certainty else "logits", classes=2, names=names, certainty=certainty
        )
    top, own = known.certainty, known.index_of(called) if called else None
    pairs = {slot: np.array([top - row.scores[0] if top else 0, row.scores[0]]) for slot, row in rows.items()}
    return _within_range({slot: pair[::-1] if own == 0 else pair for slot, pair in pairs.items()}, known), known


def _all_classes(
    spec: CommonOptions, rows: dict[int, Row], known: OutputSpace | None
) -> tuple[dict[int, np.ndarray], OutputSpace]:
    seen = Counter(len(row.scores) for row in rows.values()).most_common(1)[0][0]
    declared = known or spec.declared_space
    width = declared.classes if declared else seen
    scores = {slot: row.scores for slot, row in rows.items() if len(row.scores) == width}
    if not scores:
        raise BadReply(f"the reply has {seen} classes, but {width} were expected")
    if known is None:
        if spec.output == "top-k":
            raise BadReply("expected top-k, but the reply holds full scores; set output to what it gives")
        table = np.stack(list(scores.values()))
        kind: Output = "probabilities"
        # Users often call probabilities logits, so shares that add up overrule them.
        certainty = next((top for top in (1.0, 100.0) if _add_up_to(top, list(table))), None)
        if spec.output == "tags" or (certainty is None and spec.output != "logits"):
            sure = spec.output or (table.size >= _ENOUGH_TO_TELL_TAGS and table.min() < _NEARLY_ZERO)
            certainty = _certainty(spec, table, "") if sure else None
            kind = "probabilities" if spec.output == "probabilities" else "tags"
        names = tuple(spec.class_names or ())
        kind = kind if certainty or spec.output == "tags" else "logits"
        known = OutputSpace(kind=kind, classes=width, names=names, certainty=certainty)
    return _within_range(scores, known), known


def _some_classes(
    spec: CommonOptions, rows: dict[int, Row], known: OutputSpace | None
) -> tuple[dict[int, np.ndarray], OutputSpace]:
    if not (known and known.certainty):  # then an empty list has no lowest score to stand for
        rows = {slot: row for slot, row in rows.items() if row.classes}
    if not rows:
        raise BadReply(
            "the reply names no class; check the request's settings, or set output_name to the classes' path"
        )
    numbers = ClassNumbers(spec, known or _first_space(spec, list(rows.values())), first=known is None)
    columns = numbers.of_rows({slot: row.classes for slot, row in rows.items()})
    space = numbers.space
    if space.kind == "top-k" and space.certainty and spec.output is None and _exceed(space.certainty, [*rows.values()]):
        space = OutputSpace(**space.model_dump() | {"kind": "tags"})

    scores = {}
    for slot, places in columns.items():
        row = rows[slot]
        values = {"label": np.ones(1), "ranking": -np.arange(len(places), dtype=float)}.get(row.shape, row.scores)
        scores[slot] = np.full(space.classes, 0.0 if row.shape == "label" or not places else np.nan)
        for place in np.argsort(values):  # a name that comes twice keeps its higher score
            scores[slot][places[place]] = values[place]
    return _within_range(scores, space), space


def _first_space(spec: CommonOptions, rows: list[Row]) -> OutputSpace:
    first, declared = rows[0], spec.declared_space
    kind: Output = "labels" if first.shape == "label" else "top-k"
    certainty = None
    if first.shape == "named":
        values = np.concatenate([row.scores for row in rows])
        certainty = _certainty(spec, values, first.called)
        if values.min() >= 0 and values.max() > _LARGEST_USUAL_LOGIT and not _exceed(100, rows):
            certainty = None if spec.output == "logits" else 100
        if spec.output == "tags" or (spec.output != "top-k" and certainty and _are_tags(rows, certainty)):
            kind = "tags"
    return OutputSpace(
        kind=kind,
        classes=declared.classes if declared else 2,
        names=declared.names if declared else (),
        aliases=declared.aliases if declared else (),
        complete=declared is not None,
        certainty=certainty,
    )


def _are_tags(rows: list[Row], certainty: float) -> bool:
    """The best few of a softmax add up to 1 at most, and come in order unless they are all of it."""
    in_order = all((np.diff(row.scores) <= 0).all() for row in rows)
    is_softmax = in_order or _add_up_to(certainty, [row.scores for row in rows])
    return _exceed(certainty, rows) or "tag" in rows[0].called.lower() or (rows[0].is_table and not is_softmax)


def _certainty(spec: CommonOptions, values: np.ndarray, called: str) -> float | None:
    """1 for shares, 100 for percentages, and None for scores on any other scale."""
    if spec.output == "percentages":
        return 100
    if spec.output == "probabilities":
        return 100 if values.max() > 1 + _SLACK else 1
    if values.min() < 0 or values.max() > 100 or "logit" in called.lower():
        return None
    if values.max() <= 1 + 1e-6:
        return 1
    return 100 if _SHARE_FIELD.search(called) else None


def _add_up_to(total: float, rows: list[np.ndarray]) -> bool:
    return all(row.min() >= 0 and abs(row.sum() / total - 1) < _SLACK for row in rows)


def _exceed(total: float, rows: list[Row]) -> bool:
    return any(row.scores.sum() > total * (1 + _SLACK) for row in rows)


def _within_range(scores: dict[int, np.ndarray], space: OutputSpace) -> dict[int, np.ndarray]:
    if (top := space.certainty) is None:
        return scores
    fitting = {
        slot: row for slot, row in scores.items() if not ((row < -1e-6 * top) | (row > top * (1 + _SLACK))).any()
    }
    if not fitting:
        raise BadReply(
            f"expected scores from 0 to {top:g}, but the reply has others; set output to logits or percentages"
        )
    return fitting


def _logarithms(shares: np.ndarray, finest: float) -> np.ndarray:
    """An exact 0 means "below what the server can say", so it goes just under the smallest that it did say."""
    floor = max(shares[shares > 0].min(initial=finest) / 2, 1e-45)
    return np.log(np.maximum(shares, floor))


def _tidy(name: str) -> str:
    return one_line(name, 200)
