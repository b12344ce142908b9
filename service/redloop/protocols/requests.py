"""Pixels in [0, 1], channels first, as the request that a target's protocol expects."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import httpx
import numpy as np
import orjson

from redloop.reports.pictures import png
from redloop.schemas.targets import TargetSpec

_DATATYPES = {"float32": "FP32", "float64": "FP64", "uint8": "UINT8", "png": "BYTES"}


def query_request(spec: TargetSpec, key: str | None, images: np.ndarray, ids: Sequence[int]) -> httpx.Request:
    base, headers = spec.url.rstrip("/"), _authorisation(spec, key)
    if spec.protocol == "competition":
        npz = npz_bytes(images=images, image_ids=np.array(ids, np.int64))
        return _upload(f"{base}/{spec.task}/logits", headers, "npz", "images.npz", npz)

    batch = as_served(spec, images)
    body: Any
    match spec.protocol:
        case "oip":
            url = f"{base}/v2/models/{spec.model}/infer"
            tensor = {"name": spec.input_name or "input", "shape": batch.shape, "datatype": _DATATYPES[spec.dtype]}
            body = {"inputs": [tensor | {"data": batch.ravel()}]}
        case "tfserving":
            url = f"{base}/v1/models/{spec.model}:predict"
            rows = [{"b64": row} for row in batch] if spec.dtype == "png" else batch
            body = {"instances": [{spec.input_name: row} for row in rows] if spec.input_name else rows}
        case "mlflow":
            url = f"{base}/invocations"
            body = {"inputs": {spec.input_name: batch} if spec.input_name else batch}
        case "json":
            url, body = spec.url, batch
            for field in reversed((spec.input_name or "images").split(".")):
                body = {field: body}
    content = orjson.dumps(body, default=np.ndarray.tolist, option=orjson.OPT_SERIALIZE_NUMPY)
    return httpx.Request("POST", url, headers=headers | {"Content-Type": "application/json"}, content=content)


def submission_request(spec: TargetSpec, key: str | None, name: str, content: bytes) -> httpx.Request:
    url = f"{spec.url.rstrip('/')}/submit/{spec.task}"
    return _upload(url, _authorisation(spec, key), "file", name, content)


def npz_bytes(**arrays: Any) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def _upload(url: str, headers: dict[str, str], field: str, name: str, content: bytes) -> httpx.Request:
    request = httpx.Request("POST", url, headers=headers, files={field: (name, content)})
    request.read()
    return request


def _authorisation(spec: TargetSpec, key: str | None) -> dict[str, str]:
    if key is None:
        return {}
    default = "X-API-Key" if spec.protocol == "competition" else "Authorization: Bearer"
    name, _, scheme = (spec.auth_header or default).partition(":")
    return {name: f"{scheme} {key}".strip()}


def as_served(spec: TargetSpec, images: np.ndarray) -> np.ndarray:
    if spec.dtype == "png":
        return np.array([base64.b64encode(png(image)).decode() for image in images], dtype=object)
    if spec.dtype == "uint8":
        batch = np.rint(images * 255).astype(np.uint8)
    else:
        low, high = map(float, (spec.range or "0..1").split(".."))
        mean, std = (np.array(values, spec.dtype).reshape(-1, 1, 1) for values in (spec.mean or [0], spec.std or [1]))
        batch = (images.astype(spec.dtype) * (high - low) + low - mean) / std
    return np.ascontiguousarray(batch.transpose(0, 2, 3, 1) if spec.layout == "nhwc" else batch)
