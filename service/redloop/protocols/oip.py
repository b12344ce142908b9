"""The Open Inference Protocol, with Triton's extensions for binary tensors and a model's configuration."""

import struct
from collections.abc import Sequence
from typing import Any

import httpx
import numpy as np
import orjson
from pydantic import BaseModel, Field, ValidationError

from redloop.errors import one_line
from redloop.protocols.documents import BadReply, foreign_reply, rows_at, split_path
from redloop.protocols.protocol import Fetch
from redloop.protocols.tensors import ServedModelOptions, TensorProtocol, as_served, json_request, pixels_of
from redloop.schemas.fields import Name
from redloop_models.core.pictures import Medium, Picture
from redloop_models.core.target_types.target_type import as_object

_DATATYPES = {"float32": "FP32", "float64": "FP64", "uint8": "UINT8", "png": "BYTES"}
_DTYPES = {datatype: dtype for dtype, datatype in _DATATYPES.items()}
_CHANNELS = (1, 3, 4)


class InputTensor(BaseModel):
    name: Name
    datatype: Name
    shape: list[int] = Field(max_length=8)  # -1 where any length will do


class ModelMetadata(BaseModel):
    """What a server says of its model."""

    input: InputTensor | None = None
    max_batch_size: int | None = Field(None, ge=1)
    takes_binary: bool = False


class OipOptions(ServedModelOptions):
    binary: bool | None = Field(None, description="Send tensors as bytes. Default: where the server says it can")
    metadata: ModelMetadata | None = Field(
        None, description="Read from the server before the first campaign", json_schema_extra={"readOnly": True}
    )


class Oip(TensorProtocol[OipOptions]):
    """Triton, and KServe's v2 protocol."""

    name = "oip"
    options = OipOptions
    discovers = True

    def discover(self, spec: OipOptions, fetch: Fetch) -> dict[str, Any]:
        model = as_object(fetch(f"{spec.base_url}/v2/{spec.model_path}"))
        extensions = str(as_object(fetch(f"{spec.base_url}/v2")).get("extensions")) if model else ""
        has_config = "model_configuration" in extensions
        config = as_object(fetch(f"{spec.base_url}/v2/{spec.model_path}/config")) if has_config else {}
        try:
            metadata = ModelMetadata(
                input=_chosen_input(spec, [InputTensor.model_validate(each) for each in _list(model, "inputs")]),
                max_batch_size=config.get("max_batch_size") or None,
                takes_binary="binary_tensor_data" in extensions,
            )
        except ValidationError as error:
            raise ValueError(f"the model's metadata cannot be read: {one_line(model, 200)}") from error
        outputs = [str(as_object(each).get("name")) for each in _list(model, "outputs")]
        if outputs and split_path(spec.output_name or "@")[0] not in ("@", *outputs):
            raise ValueError(f"output_name is {spec.output_name!r}, but the outputs are {one_line(outputs, 200)}")
        self.check(_served(spec.model_copy(update={"metadata": metadata})))
        return {"metadata": metadata} if model else {}

    def medium(self, spec: OipOptions) -> Medium:
        return super().medium(_served(spec))

    def per_request(self, spec: OipOptions) -> int:
        largest = _fixed_batch(spec) or (spec.metadata and spec.metadata.max_batch_size)
        return min(spec.batch_size, largest or spec.batch_size)

    def check_shape(self, spec: OipOptions, shape: Sequence[int]) -> None:
        served, tensor = _served(spec), _input(spec)
        if tensor is None or len(tensor.shape) < 3 or served.dtype == "png":
            return
        sent = [*shape[1:], shape[0]] if served.layout == "nhwc" else list(shape)
        if any(wanted not in (-1, length) for wanted, length in zip(tensor.shape[-3:], sent, strict=True)):
            raise ValueError(f"the model's input {tensor.name!r} takes {tensor.shape[-3:]}, and an image is {sent}")

    def encode(self, spec: OipOptions, pictures: Sequence[Picture], ids: Sequence[int]) -> httpx.Request:
        spec, tensor = _served(spec), _input(spec)
        pictures = [*pictures, *[pictures[-1]] * (_fixed_batch(spec) - len(pictures))]
        binary = bool(spec.metadata and spec.metadata.takes_binary) if spec.binary is None else spec.binary
        url, datatype = f"{spec.base_url}/v2/{spec.model_path}/infer", _DATATYPES[spec.dtype]
        if binary and spec.dtype == "png":
            batch = np.array([picture.file() for picture in pictures], dtype=object)
            data = b"".join(struct.pack("<I", len(file)) + file for file in batch)
        else:
            batch = as_served(spec, pixels_of(pictures))
            data = batch.astype(batch.dtype.newbyteorder("<")).tobytes() if binary else b""
        described = {"name": spec.input_name or "input", "shape": _shape(batch, tensor), "datatype": datatype}
        if not binary:
            return json_request(url, {"inputs": [described | {"data": batch.ravel()}]})
        head = orjson.dumps({"inputs": [described | {"parameters": {"binary_data_size": len(data)}}]})
        headers = {"Content-Type": "application/octet-stream", "Inference-Header-Content-Length": str(len(head))}
        return httpx.Request("POST", url, headers=headers, content=head + data)

    def decode(self, spec: OipOptions, document: Any, ids: Sequence[int]) -> list[Any]:
        if not (outputs := [as_object(each) for each in _list(as_object(document), "outputs")]):
            raise foreign_reply(self.name, document)
        sent, columns = max(len(ids), _fixed_batch(spec)), {}
        for tensor in outputs:
            data, shape = np.array(tensor.get("data"), dtype=object), _list(tensor, "shape")
            if data.size and data.size % sent == 0 and (len(shape) < 2 or shape[0] == sent or sent == 1):
                columns[str(tensor.get("name"))] = data.reshape(sent, -1).tolist()[: len(ids)]
        if not columns:
            raise BadReply(f"no output tensor divides into {sent} rows")
        return rows_at(columns, spec.output_name, len(ids))


def _chosen_input(spec: OipOptions, inputs: list[InputTensor]) -> InputTensor | None:
    if not inputs:  # KServe's own runtimes often describe none
        return None
    named = [tensor for tensor in inputs if spec.input_name in (None, tensor.name)]
    if len(named) != 1:
        raise ValueError(f"set input_name to one of the model's inputs: {', '.join(each.name for each in inputs)}")
    tensor = named[0]
    if tensor.datatype not in _DTYPES:
        raise ValueError(f"the model takes {tensor.datatype}, and a dtype is one of {', '.join(_DTYPES)}")
    if spec.dtype not in ("float32", _DTYPES[tensor.datatype]):
        raise ValueError(f"dtype is {spec.dtype}, but the model takes {tensor.datatype}")
    return tensor


def _served(spec: OipOptions) -> OipOptions:
    """With what the metadata says in place of the defaults."""
    if (tensor := _input(spec)) is None:
        return spec
    told = {"input_name": tensor.name, "dtype": _DTYPES.get(tensor.datatype, spec.dtype)}
    if len(tensor.shape) >= 3 and tensor.shape[-1] in _CHANNELS and tensor.shape[-3] not in _CHANNELS:
        told["layout"] = "nhwc"
    return spec.model_copy(update=told)


def _input(spec: OipOptions) -> InputTensor | None:
    return spec.metadata.input if spec.metadata else None


def _fixed_batch(spec: OipOptions) -> int:
    """How many pictures every request must hold, or 0 if that is free."""
    tensor = _input(spec)
    if tensor is None or not tensor.shape:
        return 0
    return 1 if _has_no_batch_axis(tensor) else max(tensor.shape[0], 0)


def _has_no_batch_axis(tensor: InputTensor) -> bool:
    return len(tensor.shape) == 3 and tensor.shape[0] != -1 and any(tensor.shape[axis] in _CHANNELS for axis in (0, 2))


def _shape(batch: np.ndarray, tensor: InputTensor | None) -> list[int]:
    """The same numbers in the same order, with as many axes as the model has."""
    if tensor is None or len(tensor.shape) == batch.ndim:
        return list(batch.shape)
    if _has_no_batch_axis(tensor):
        return list(batch.shape[1:])
    if len(tensor.shape) == 2:  # flat pixels, or one file a row
        return [len(batch), batch.size // len(batch)]
    return [len(batch), *(length for length in batch.shape[1:] if length != 1)]


def _list(holder: dict[str, Any], name: str) -> list[Any]:
    return holder[name] if isinstance(holder.get(name), list) else []
