"""Finds each picture's row in a reply's JSON."""

import re
from typing import Any

from pydantic_core import from_json

from redloop.errors import one_line
from redloop.protocols.rows import is_known_field

_PATH_STEP = re.compile(r"[^.\[\]]+")


class BadReply(Exception):
    """Nothing in the reply can be used."""


class AmbiguousReply(BadReply):
    """It can be read in more than one way, and a setting must say which."""


def excerpt(body: bytes) -> str:
    return one_line(body[:800].decode(errors="replace"), 200)


def parse_document(body: bytes) -> Any:
    try:
        return from_json(body)
    except ValueError as error:
        raise BadReply(f"the reply is not JSON ({error}): {excerpt(body)}") from error


def foreign_reply(protocol: str, document: Any) -> BadReply:
    return BadReply(f"this is no reply of the {protocol} protocol: {one_line(document, 200)}")


def at_path(node: Any, path: str | None) -> Any:
    """What lies at `a.b`, `a.0.b` or `a[0].b`. A list of one item needs no number."""
    if path is None:
        return node
    if isinstance(node, dict) and path in node:
        return node[path]
    for step in _PATH_STEP.findall(path):
        while isinstance(node, list) and len(node) == 1 and not step.isdecimal():
            node = node[0]
        if isinstance(node, list) and step.isdecimal() and int(step) < len(node):
            node = node[int(step)]
        elif isinstance(node, dict) and step in node:
            node = node[step]
        else:
            raise BadReply(f"the reply has no {path!r}; set output_name to a path in {one_line(node, 200)}")
    return node


def name_at(path: str) -> str:
    return next((step for step in reversed(_PATH_STEP.findall(path)) if not step.isdecimal()), "score")


def batch_rows(node: Any, count: int) -> list[Any]:
    """From a list of rows, or from named columns, such as labels beside scores."""
    while isinstance(node, dict) and len(node) == 1 and isinstance(only := next(iter(node.values())), dict):
        node = only
    if isinstance(node, dict):
        columns = {name: column for name, column in node.items() if isinstance(column, list) and len(column) == count}
        if len(columns) == 1 and not is_known_field(*columns):
            return next(iter(columns.values()))
        if columns:
            return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    # With no ids to go by, one missing row would put every later answer on the wrong image.
    if isinstance(node, list) and len(node) == count:
        return node
    raise BadReply(
        f"expected a list of {count} rows, one for each image, but got {one_line(node, 100)}; "
        "set output_name to their path"
    )


def predictions(protocol: str, document: Any, output_name: str | None, count: int) -> list[Any]:
    """The rows of TensorFlow Serving and MLflow, which give several outputs by row or by column."""
    match document:
        case {"predictions": dict(columns)}:
            return batch_rows(at_path(columns, output_name), count)
        case {"predictions": list(rows)}:
            named = [row.get(output_name) if output_name and isinstance(row, dict) else row for row in rows]
            return batch_rows(named, count)
    raise foreign_reply(protocol, document)
