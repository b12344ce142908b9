"""The file format of native surrogates: safetensors, with a JSON description in its metadata."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from hashlib import sha256

import torch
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


@dataclass(frozen=True, kw_only=True)
class Description:
    """All that is needed to rebuild the network around its weights."""

    architecture: str
    size: Sequence[int]
    classes: int
    mean: Sequence[float]
    deviation: float

    def __post_init__(self) -> None:
        if self.architecture not in ARCHITECTURES:
            raise ValueError(f"Unknown architecture {self.architecture!r:.50}. Use one of {', '.join(ARCHITECTURES)}.")
        sound = {
            "size": len(self.size) == 2 and all(type(side) is int and 1 <= side <= MAX_SIDE for side in self.size),
            "classes": type(self.classes) is int and 2 <= self.classes <= MAX_CLASSES,
            "mean": len(self.mean) in (1, 3) and all(0 <= value <= 1 for value in self.mean),
            "deviation": 1e-3 <= self.deviation <= 1,
        }
        for field, is_sound in sound.items():
            if not is_sound:
                raise ValueError(f"A surrogate cannot have {field} {getattr(self, field)!r:.50}.")

    def build(self) -> nn.Sequential:
        return build_resnet(self.architecture, channels=len(self.mean), side=max(self.size), classes=self.classes)


def save_native(description: Description, network: nn.Module) -> bytes:
    weights = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    return save(weights, {_METADATA_KEY: json.dumps({"format": FORMAT, **asdict(description)})})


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
        size=(description.size[0], description.size[1]),
        mean=[float(value) for value in description.mean],
        deviation=[float(description.deviation)],
    )


def _read_description(data: bytes) -> Description:
    # safetensors gives metadata only for a path, so read the header here: 8 bytes of length, then JSON.
    length = min(int.from_bytes(data[:8], "little"), _MAX_HEADER_BYTES)
    try:
        fields = json.loads(json.loads(data[8 : 8 + length])["__metadata__"][_METADATA_KEY])
        version = fields.pop("format")
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError("This is not a surrogate file. Make one with `redloop surrogate train`.") from error
    if version != FORMAT:
        raise ValueError(f"The surrogate file has format {version!s:.20}, and this redloop reads format {FORMAT}.")
    try:
        return Description(**fields)
    except TypeError as error:
        raise ValueError("The surrogate file's description is damaged. Train it again.") from error
