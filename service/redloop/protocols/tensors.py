"""What the protocols that send a batch of pixels share."""

import base64
import io
from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeVar

import httpx
import numpy as np
import orjson
from pydantic import Field

from redloop.protocols.protocol import InputName, PathPart, Protocol
from redloop_models.core.pictures import Medium, Picture, to_levels

PerChannel = Annotated[list[float], Field(min_length=1, max_length=4)]


class TensorOptions(InputName):
    layout: Literal["nchw", "nhwc"] = Field("nchw", description="Channels first or last")
    dtype: Literal["float32", "float64", "uint8", "png"] = Field("float32", description="What a pixel is sent as")
    range: Literal["0..1", "0..255", "-1..1"] | None = Field(None, description="Default: 0..1 for floats")
    mean: PerChannel | None = Field(None, description="Subtracted after scaling to the range")
    std: PerChannel | None = Field(None, description="Divided by after that")


class ServedModelOptions(TensorOptions):
    model: PathPart | None = Field(None, description="The model's name on its server")
    model_version: PathPart | None = Field(None, description="Default: the version that the server chooses")

    @property
    def model_path(self) -> str:
        return f"models/{self.model}" + (f"/versions/{self.model_version}" if self.model_version else "")


Options = TypeVar("Options", bound=TensorOptions)


class TensorProtocol(Protocol[Options]):
    def medium(self, spec: Options) -> Medium:
        return Medium(eight_bit=spec.dtype in ("uint8", "png"))

    def check(self, spec: Options) -> None:
        if "model" in self.settings() and dict(spec)["model"] is None:
            raise ValueError(f"the {self.name} protocol needs the model's name")
        if spec.dtype in ("uint8", "png") and (spec.mean or spec.std or spec.range not in (None, "0..255")):
            raise ValueError(f"dtype {spec.dtype} holds 0..255, so it takes no other range, mean or std")
        if spec.std and min(spec.std) <= 0:
            raise ValueError("std must be above 0")


def pixels_of(pictures: Sequence[Picture]) -> np.ndarray:
    return np.stack([picture.pixels for picture in pictures])


def as_served(spec: TensorOptions, images: np.ndarray) -> np.ndarray:
    """From N x C x H x W in [0, 1], to what the model takes."""
    if spec.dtype == "png":
        return np.array([base64.b64encode(Picture(image).file()).decode() for image in images], dtype=object)
    if spec.dtype == "uint8":
        batch = to_levels(images)
    else:
        low, high = map(float, (spec.range or "0..1").split(".."))
        mean, std = (np.array(values, spec.dtype).reshape(-1, 1, 1) for values in (spec.mean or [0], spec.std or [1]))
        batch = (images.astype(spec.dtype) * (high - low) + low - mean) / std
    return np.ascontiguousarray(batch.transpose(0, 2, 3, 1) if spec.layout == "nhwc" else batch)


def json_request(url: str, body: Any) -> httpx.Request:
    content = orjson.dumps(body, default=np.ndarray.tolist, option=orjson.OPT_SERIALIZE_NUMPY)
    return httpx.Request("POST", url, headers={"Content-Type": "application/json"}, content=content)


def npz_bytes(**arrays: Any) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()
