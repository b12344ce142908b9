"""The file format of native surrogates: safetensors, with a JSON description in its metadata."""

import json
from hashlib import sha256
from typing import Annotated, Literal

import torch
from pydantic import BaseModel, Field, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import nn

from redloop_models.surrogates.resnets import ARCHITECTURES, build_resnet
from redloop_models.surrogates.surrogate import Surrogate

FORMAT = 1
MAX_BYTES = 128 * 2**20
MAX_SIDE = 1024
MAX_CLASSES = 10_000
_MAX_HEADER_BYTES = 2**20
_METADATA_KEY = "redloop.surrogate"

_Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
_PerChannel = Annotated[float, Field(ge=0, le=1)]


class Description(BaseModel):
    """All that is needed to rebuild the network around its weights."""

    format: Literal[1] = 1
    architecture: str
    size: tuple[_Side, _Side]
    classes: int = Field(ge=2, le=MAX_CLASSES)
    mean: tuple[_PerChannel] | tuple[_PerChannel, _PerChannel, _PerChannel]
    deviation: float = Field(ge=1e-3, le=1)

    def build(self) -> nn.Sequential:
        if self.architecture not in ARCHITECTURES:
            raise ValueError(f"Unknown architecture {self.architecture[:50]!r}. Use one of {', '.join(ARCHITECTURES)}.")
        return build_resnet(self.architecture, channels=len(self.mean), side=max(self.size), classes=self.classes)


def save_native(description: Description, network: nn.Module) -> bytes:
    weights = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    return save(weights, {_METADATA_KEY: description.model_dump_json()})


def load_native(data: bytes) -> Surrogate:
    """Read a file from `train_native`. It runs no code, and anything else is refused with a ValueError."""
    if len(data) > MAX_BYTES:
        raise ValueError(f"A surrogate file holds at most {MAX_BYTES // 2**20} MiB; this has {len(data) // 2**20}.")
    description = _read_description(data)
    with torch.device("meta"):
        network = description.build()
    try:
        weights = load(data)
    except (SafetensorError, KeyError, RuntimeError) as error:
        raise ValueError("The surrogate file is damaged or cut short. Copy it or train it again.") from error
    expected = {name: (tensor.shape, tensor.dtype) for name, tensor in network.state_dict().items()}
    if {name: (tensor.shape, tensor.dtype) for name, tensor in weights.items()} != expected:
        raise ValueError(f"The surrogate file's weights are not those of a {description.architecture}.")
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise ValueError("The surrogate file's weights hold NaN or infinity. Train it again.")
    network.load_state_dict(weights, assign=True)
    body, head = network
    assert isinstance(head, nn.Linear)
    return Surrogate(
        f"{description.architecture}-{sha256(data).hexdigest()[:8]}",
        body,
        head,
        size=description.size,
        mean=description.mean,
        deviation=[description.deviation],
    )


def _read_description(data: bytes) -> Description:
    # safetensors gives metadata only for a path, so read the header here: 8 bytes of length, then JSON.
    length = min(int.from_bytes(data[:8], "little"), _MAX_HEADER_BYTES)
    try:
        fields = json.loads(json.loads(data[8 : 8 + length])["__metadata__"][_METADATA_KEY])
        version = fields["format"]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise ValueError("This is not a surrogate file. Make one with `redloop surrogate train`.") from error
    if version != FORMAT:
        raise ValueError(f"The surrogate file has format {version!s:.20}, and this redloop reads format {FORMAT}.")
    try:
        return Description.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        raise ValueError(f"The surrogate file's {fault['loc'][0]} is wrong: {fault['msg']}.") from error
