"""Finds the classes and scores in what a target said of one picture, in the shapes that services use."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from redloop.errors import one_line
from redloop_models.core.outputs import MAX_CLASSES

# Fields are compared in lower case, without punctuation or a plural's s. The earlier in a list wins.
_CLASS_FIELDS = """label class classe classid classidx classindex index indice name classname labelname tagname
    displayname categoryname category tag description prediction predictedclass predictedlabel predicted pred
    topclass topk top5 top""".split()  # noqa: SIM905
_SCORE_FIELDS = """logit probability probabilitie prob proba score confidence conf value softmax percent percentage
    likelihood""".split()  # noqa: SIM905
_HOLDERS = """prediction result output response data tag label labelannotation classification concept categorie
    classe""".split()  # noqa: SIM905
_BESIDE_THE_POINT = re.compile(
    r"(error|warning|detail|message|statu|statuscode|code|success|ok|meta|metadata|usage|request|input|(model)?version"
    r"|model(name)?|(request|image|job|trace)?id|(image)?(width|height|size|shape)|count|total|threshold|took|timing"
    r"|.*(latency|elapsed|duration|timestamp).*|(.*(inference|processing|response))?time(m|taken)?"
    r"|retryafter|estimatedtime|m|second|(num|batch)(classe|size))"
)
_NO_SCORES = re.compile("box|embedding", re.IGNORECASE)

Shape = Literal["scores", "named", "label", "ranking", "number"]


@dataclass(frozen=True)
class Row:
    """`scores` has one for every class in turn, `named` one for each of `classes`, and `number` is a lone number."""

    shape: Shape
    classes: list[Any] = field(default_factory=list)
    scores: np.ndarray = field(default_factory=lambda: np.empty(0))
    called: str = ""  # the field that held the scores
    is_table: bool = False  # written as {name: score}
    whole: bool = False  # written without a decimal point


def is_known_field(name: str) -> bool:
    return _plain(name) in _CLASS_FIELDS or is_score_field(name)


def is_score_field(name: str) -> bool:
    return _plain(name) in _SCORE_FIELDS


def parse_row(node: Any, called: str = "") -> Row:
    """Raises ValueError if it holds no answer, or more than one."""
    if isinstance(node, dict):
        return _from_object(node, called)
    if isinstance(node, list):
        return _from_list(node, called)
    if isinstance(node, str | bool):
        return Row("label", [node])
    if isinstance(node, int) and _plain(called) in _CLASS_FIELDS:
        return Row("label", [node])
    return Row("number", scores=_numbers([node]), called=called, whole=isinstance(node, int))


def _from_list(items: list[Any], called: str) -> Row:
    if not items:
        return Row("named", called=called)
    if len(items) == 1 and not _is_pair(items[0]):
        return parse_row(items[0], called)
    if all(isinstance(item, list) and len(item) == 1 for item in items):
        return _from_list([item[0] for item in items], called)
    if all(isinstance(item, dict) for item in items):
        return _from_entries(items, called)
    if all(_is_pair(item) for item in items):
        pairs = [item[::-1] if isinstance(item[1], str) else item for item in items]
        return _named([pair[0] for pair in pairs], [pair[1] for pair in pairs], called)
    if all(isinstance(item, str) for item in items):
        if all(re.fullmatch(r"-?[0-9]*\.[0-9]+(e-?[0-9]+)?", item) for item in items):
            return _from_list([float(item) for item in items], called)
        return Row("ranking", items)
    scores, whole = _numbers(items), all(isinstance(item, int) for item in items)
    if whole and _plain(called) in ("classe", "classid", "index", "indice", "topk", "top5") and _distinct(scores):
        return Row("ranking", items)
    return Row("scores", scores=scores, called=called, whole=whole)


def _from_entries(entries: list[dict[str, Any]], called: str) -> Row:
    """[{"label": "cat", "score": 0.9}, ...]"""
    name, score = _field(entries[0], _CLASS_FIELDS), _field(entries[0], _SCORE_FIELDS)
    if name is None and all(len(entry) == 1 for entry in entries):
        return _named([next(iter(entry)) for entry in entries], [next(iter(each.values())) for each in entries], called)
    if name is None and "id" in entries[0]:
        name = "id"
    if name is None:
        raise ValueError(f"these name no class: {one_line(entries[:2], 120)}")
    classes = [entry.get(name) for entry in entries]
    if score is None:
        others = [key for key, value in _relevant(entries[0]).items() if key != name and isinstance(value, float)]
        if len(others) != 1:
            return Row("ranking", _classes(classes))
        score = others[0]
    return _named(classes, [entry.get(score) for entry in entries], f"{called} {score}")


def _from_object(whole: dict[str, Any], called: str) -> Row:
    if _is_table_of_shares(whole, called):
        return _table(whole, called)
    node = _relevant(whole)
    score = _field(node, _SCORE_FIELDS)
    if score is not None and isinstance(scores := _unwrapped(node[score]), list | dict):
        for key in _fields(node, _CLASS_FIELDS):
            if isinstance(classes := _unwrapped(node[key]), list) and isinstance(scores, list):
                return _named(classes, scores, score)
        return parse_row(scores, score)

    inner = _inner_rows(node)
    numbers = {key: value for key, value in node.items() if type(value) in (int, float)}
    if labelled := _from_label(node, inner, score):
        return labelled
    if score is not None and len(numbers) <= 1 and not inner:
        return parse_row(_number(_unwrapped(node[score])), score)
    usual = [key for key in _fields(node, _HOLDERS + _CLASS_FIELDS) if key in inner]
    candidates = [key for key in usual if inner[key].scores.size][:1] or usual[:1] or list(inner)
    if len(candidates) == 1 and (usual or not numbers):
        return inner[candidates[0]]
    if not inner and len(numbers) > 1:
        return _table(numbers, called)
    if not inner and (numbers or (len(node) == 1 and _field(node, _HOLDERS) and str in map(type, node.values()))):
        ((key, value),) = (numbers or node).items()
        return parse_row(value, key)
    where = f"one of {', '.join([*inner, *numbers])}" if inner else f"their path in {whole}"
    raise ValueError(f"no usable scores were found; set output_name to {one_line(where, 200)}")


def _is_table_of_shares(node: dict[str, Any], called: str) -> bool:
    """In such a table a class may be called anything, "box" and "label" too."""
    if len(node) < 3 or not all(type(value) in (int, float) and 0 <= value <= 1 for value in node.values()):
        return False
    return abs(sum(node.values()) - 1) < 0.001 or (bool(called) and not _field(node, _SCORE_FIELDS))


def _table(scores: dict[str, Any], called: str) -> Row:
    return _named(list(scores), list(scores.values()), called, is_table=True)


def _from_label(node: dict[str, Any], inner: dict[str, Row], score: str | None) -> Row | None:
    """{"label": "cat"}, with whatever scores stand beside it."""
    name = _field(node, _CLASS_FIELDS)
    label = None if name is None else _unwrapped(node[name])
    if not (isinstance(label, str | int) or (isinstance(label, float) and label.is_integer() and score)):
        return None
    if fuller := [row for row in inner.values() if _has_on_top(row, label)]:
        return fuller[0]
    if score is not None:
        return _named([label], [_unwrapped(node[score])], score)
    beside = {key: value for key, value in node.items() if isinstance(value, float)}
    return _table(beside, "") if len(beside) > 1 and label in beside else parse_row(label, str(name))


def _inner_rows(node: dict[str, Any]) -> dict[str, Row]:
    rows = {}
    for key, value in node.items():
        if isinstance(value, list | dict) and not _NO_SCORES.search(key):
            with suppress(ValueError):
                rows[key] = parse_row(value, key)
    return {key: row for key, row in rows.items() if row.classes or row.scores.size or _plain(key) in _HOLDERS}


def _has_on_top(row: Row, label: Any) -> bool:
    """Whether these are the scores that a label was taken from."""
    if row.shape == "named" and row.classes:
        return str(label) in map(str, row.classes)
    if row.shape != "scores":
        return False
    return abs(row.scores.sum() - 1) < 0.03 or (not row.whole and row.scores.argmax() == label)


def _named(classes: list[Any], scores: list[Any], called: str, *, is_table: bool = False) -> Row:
    if len(classes) != len(scores):
        raise ValueError(f"{len(classes)} classes came with {len(scores)} scores")
    numbers = _numbers([_number(score) for score in scores] or [0])
    return Row("named", _classes(classes), numbers[: len(classes)], called, is_table)


def _classes(values: list[Any]) -> list[Any]:
    if not all(isinstance(name, str | int) or (isinstance(name, float) and name.is_integer()) for name in values):
        raise ValueError(f"expected classes, but got {one_line(values[:5], 80)}")
    return values


def _number(score: Any) -> Any:
    """Some services write a score as text."""
    return float(score) if isinstance(score, str) else score


def _numbers(values: list[Any]) -> np.ndarray:
    if len(values) > MAX_CLASSES or not set(map(type, values)) <= {int, float}:
        raise ValueError(f"expected up to {MAX_CLASSES} scores, but got {one_line(values[:5], 80)}")
    with suppress(OverflowError):
        if (np.abs(numbers := np.array(values, np.float64)) < 1e30).all():
            return numbers
    raise ValueError("a score is NaN or infinite")


def _distinct(numbers: np.ndarray) -> bool:
    return len(set(numbers)) == len(numbers)


def _is_pair(item: Any) -> bool:
    """["cat", 0.9] or [3, 0.9], and not the two scores of a two-class model."""
    match item:
        case [str(), int() | float()] | [int(), float()] | [float(), str()]:
            return True
    return False


def _unwrapped(node: Any) -> Any:
    """Without its axes of length 1."""
    while isinstance(node, list) and len(node) == 1 and not _is_pair(node[0]):
        node = node[0]
    return node


def _relevant(node: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in node.items() if not _BESIDE_THE_POINT.fullmatch(_plain(key))}


def _fields(node: dict[str, Any], wanted: list[str]) -> list[str]:
    present = {_plain(key): key for key, value in node.items() if value is not None}
    return [present[name] for name in wanted if name in present]


def _field(node: dict[str, Any], wanted: list[str]) -> str | None:
    return next(iter(_fields(node, wanted)), None)


@lru_cache(maxsize=4096)
def _plain(name: str) -> str:
    plain = re.sub(r"[\W_]", "", name[:100].lower())
    return plain if plain.endswith("ss") else plain.removesuffix("s")
