"""TensorFlow Serving's REST API, which KServe's v1 protocol shares."""

from collections.abc import Sequence
from typing import Any

import httpx

from redloop.protocols.documents import predictions
from redloop.protocols.tensors import ServedModelOptions, TensorProtocol, as_served, json_request, pixels_of
from redloop_models.core.pictures import Picture


class TfServing(TensorProtocol[ServedModelOptions]):
    """TensorFlow Serving, and KServe's v1 protocol."""

    name = "tfserving"
    options = ServedModelOptions

    def encode(self, spec: ServedModelOptions, pictures: Sequence[Picture], ids: Sequence[int]) -> httpx.Request:
        batch = as_served(spec, pixels_of(pictures))
        rows: Any = [{"b64": row} for row in batch] if spec.dtype == "png" else batch
        instances = [{spec.input_name: row} for row in rows] if spec.input_name else rows
        return json_request(f"{spec.base_url}/v1/{spec.model_path}:predict", {"instances": instances})

    def decode(self, spec: ServedModelOptions, document: Any, ids: Sequence[int]) -> list[Any]:
        return predictions(self.name, document, spec.output_name, len(ids))
