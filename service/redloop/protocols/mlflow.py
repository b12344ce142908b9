"""The route of `mlflow models serve`."""

from collections.abc import Sequence
from typing import Any

import httpx

from redloop.protocols.documents import predictions
from redloop.protocols.tensors import TensorOptions, TensorProtocol, as_served, json_request, pixels_of
from redloop_models.core.pictures import Picture


class Mlflow(TensorProtocol[TensorOptions]):
    """An MLflow model server."""

    name = "mlflow"
    options = TensorOptions

    def encode(self, spec: TensorOptions, pictures: Sequence[Picture], ids: Sequence[int]) -> httpx.Request:
        batch = as_served(spec, pixels_of(pictures))
        inputs = {spec.input_name: batch} if spec.input_name else batch
        return json_request(f"{spec.base_url}/invocations", {"inputs": inputs})

    def decode(self, spec: TensorOptions, document: Any, ids: Sequence[int]) -> list[Any]:
        return predictions(self.name, document, spec.output_name, len(ids))
