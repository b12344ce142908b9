"""Pydantic's errors in plain words, written to follow a field's name: "epsilon must be above 0"."""

from collections.abc import Iterable, Mapping
from typing import Any

Error = Mapping[str, Any]

_WRONG_TYPE = {
    "int": "must be a whole number",
    "float": "must be a number",
    "bool": "must be true or false",
    "string": "must be text",
    "list": "must be a list",
    "dict": "must be a table of names and values",
}
_BY_TYPE = {
    "missing": "must be given",
    "greater_than": "must be above {gt}",
    "greater_than_equal": "must be at least {ge}",
    "less_than": "must be below {lt}",
    "less_than_equal": "must be at most {le}",
    "finite_number": "must be a finite number",
    "int_from_float": _WRONG_TYPE["int"],
    "string_too_short": "must not be empty",
    "string_too_long": "may have at most {max_length} characters",
    "too_short": "needs at least {min_length}",
    "too_long": "may have at most {max_length}",
    "string_pattern_mismatch": "is not written as expected, or has a character that it may not have",
    "literal_error": "must be {expected}",
    "enum": "must be {expected}",
    "union_tag_invalid": "kind must be one of {expected_tags}",
} | {f"{kind}_{stage}": words for kind, words in _WRONG_TYPE.items() for stage in ("type", "parsing")}


def plain(error: Error) -> str:
    """It never repeats the value, which could be a key."""
    if error["type"] not in _BY_TYPE:
        return error["msg"].removeprefix("Value error, ")
    limits = {name: _written(value) for name, value in error.get("ctx", {}).items()}
    return _BY_TYPE[error["type"]].format(**limits)


def by_field(errors: Iterable[Error]) -> dict[str, str]:
    """By dotted path. A field of several types gets an error for each, so those about its type come last."""
    ranked = sorted(errors, key=lambda error: error["type"].endswith(("_type", "_parsing")))
    return {".".join(map(str, error["loc"][1:])): plain(error) for error in ranked[:50] if error["loc"][1:]}


def _written(value: object) -> str:
    return f"{value:,.10g}" if isinstance(value, int | float) else str(value)
