"""Finds each image's row in a reply, whatever the protocol."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic_core import from_json

from redloop.errors import one_line
from redloop.schemas.targets import TargetSpec

_USUAL_FIELDS = ("predictions", "logits", "probabilities", "scores", "outputs", "results", "labels", "label")


class BadReply(Exception):
    """Nothing in the reply can be used."""


def reply_rows(spec: TargetSpec, body: bytes, ids: Sequence[int]) -> list[Any]:
    """One row for each id, in their order; None where the reply has none."""
    try:
        document = from_json(body)
    except ValueError as error:
        raise BadReply(f"the reply is not JSON ({error}): {excerpt(body)}") from error
    match spec.protocol, document:
        case "competition", {"results": list(results)}:
            return _by_id(results, ids)
        case "oip", {"outputs": list(outputs)}:
            rows = _tensor_rows(outputs, spec.output_name, len(ids))
        case "tfserving" | "mlflow", {"predictions": dict(named)}:
            rows = _field(named, spec.output_name)
        case "tfserving" | "mlflow", {"predictions": list(rows)}:
            if spec.output_name:
                rows = [row.get(spec.output_name) if isinstance(row, dict) else row for row in rows]
        case "json", _:
            rows = _field(document, spec.output_name)
        case _:
            raise BadReply(f"this is no reply of the {spec.protocol} protocol: {excerpt(body)}")
    # With no ids to go by, one missing row would put every later answer on the wrong image.
    if not isinstance(rows, list) or len(rows) != len(ids):
        raise BadReply(f"expected a list of {len(ids)} rows, one for each image, but got {one_line(rows, 100)}")
    return rows


def submission_score(body: bytes) -> float | None:
    try:
        score = float(from_json(body)["score"])
    except (ValueError, TypeError, KeyError, OverflowError):
        return None
    return score if math.isfinite(score) else None


def excerpt(body: bytes) -> str:
    return one_line(body[:800].decode(errors="replace"), 200)


def _by_id(results: list[Any], ids: Sequence[int]) -> list[Any]:
    tagged = [(str(row.get("image_id")), row) for row in results if isinstance(row, dict)]
    repeats = Counter(tag for tag, _ in tagged)
    rows = {tag: row for tag, row in tagged if repeats[tag] == 1}
    return [rows.get(str(image_id)) for image_id in ids]


def _tensor_rows(outputs: list[Any], name: str | None, count: int) -> Any:
    tensors = {str(tensor.get("name")): tensor.get("data") for tensor in outputs if isinstance(tensor, dict)}
    data = tensors[name] if name in tensors else _field(tensors, name)
    try:
        return np.array(data, dtype=object).reshape(count, -1).tolist()
    except (ValueError, RuntimeError) as error:
        raise BadReply(f"the output tensor does not divide into {count} rows") from error


def _field(document: Any, path: str | None) -> Any:
    if path is None:
        if not isinstance(document, dict):
            return document
        names = list(document) if len(document) == 1 else [name for name in _USUAL_FIELDS if name in document]
        if not names:
            raise BadReply(f"set output_name to the one that holds the scores: {one_line(list(document), 200)}")
        return document[names[0]]
    for name in path.split("."):
        if not isinstance(document, dict) or name not in document:
            raise BadReply(f"the reply has no {path!r} (output_name); it holds {one_line(document, 200)}")
        document = document[name]
    return document
