"""From a surrogate's row to its network."""

from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from redloop.errors import BadInput
from redloop.protocols.tensors import TensorOptions, as_served
from redloop.store import Store, find, tables
from redloop_models.surrogates import Surrogate, load_native, load_timm
from redloop_models.surrogates.classifiers import from_module, mirror_of
from redloop_models.surrogates.hugging_face import load_hub
from redloop_workers.model_sources import IN_MEMORY, LocalSource, is_code, open_model


@lru_cache(maxsize=16)
def load_surrogate(store: Store, surrogate_id: int) -> Surrogate:
    """Kept warm between jobs."""
    with store.read() as session:
        row = find(session, tables.Surrogate, surrogate_id)
    if row.source is not None:
        return open_surrogate(LocalSource.model_validate_json(row.source))
    try:
        if row.weights_blob is not None:
            return load_native(store.blobs.get(row.weights_blob))
        return load_timm(row.timm_name) if row.timm_name else load_hub(row.name)
    except ValueError as error:
        raise BadInput(f"{row.name}: {error}") from error


def open_surrogate(local: LocalSource) -> Surrogate:
    try:
        model = deepcopy(IN_MEMORY[local.source]) if local.source in IN_MEMORY else open_model(local.source)
        if not (is_code(local.source) or local.source in IN_MEMORY):
            return model
        if not isinstance(model, nn.Module):
            raise ValueError(f"it is a {type(model).__name__}, and gradients need a torch.nn.Module")
        if local.target is None:
            return model if isinstance(model, Surrogate) else from_module(Path(local.source).name, model, local.shape)
        served = _AsServed(model, local.target, local.output_name)
        return mirror_of(Path(local.source).name, served, local.shape, local.certainty)
    except Exception as error:  # it may be the user's code
        raise BadInput(f"{local.source} cannot be loaded as a surrogate: {error}") from error


class _AsServed(nn.Module):
    """Gives a network its pixels as `as_served` does, but with gradients. So 8-bit levels arrive as floats."""

    offset: Tensor
    gain: Tensor

    def __init__(self, network: nn.Module, options: TensorOptions, output_name: str | None) -> None:
        super().__init__()
        self.network, self.output_name, self.is_nhwc = network, output_name, options.layout == "nhwc"
        black, white = (as_served(options, np.full((1, 1, 1, 1), level, np.float32)) for level in (0, 1))
        precision = torch.float64 if options.dtype == "float64" else torch.float32
        self.register_buffer("offset", torch.tensor(black, dtype=precision))
        self.register_buffer("gain", torch.tensor(white - black, dtype=precision))

    def forward(self, images: Tensor) -> Any:
        pixels = (images.permute(0, 2, 3, 1) if self.is_nhwc else images) * self.gain + self.offset
        output = self.network(pixels.contiguous())
        return output[self.output_name] if isinstance(output, dict) and self.output_name in output else output
