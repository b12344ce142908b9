"""Lets a long computation pick up where a killed one stopped."""

import io
from dataclasses import replace
from urllib.parse import quote

from safetensors.torch import load, save
from torch import Tensor

from redloop.store.blobs import Blobs
from redloop_models.supervision import Supervisor


def with_checkpoints(supervisor: Supervisor, blobs: Blobs, folder: str) -> Supervisor:
    def keep(name: str, tensors: dict[str, Tensor]) -> None:
        content = save({key: tensor.detach().cpu().contiguous().clone() for key, tensor in tensors.items()})
        blobs.write(f"{folder}/{quote(name, safe='')}", io.BytesIO(content))

    def recall(name: str) -> dict[str, Tensor] | None:
        try:
            tensors = load(blobs.get(f"{folder}/{quote(name, safe='')}"))
        except FileNotFoundError:
            return None
        supervisor.log(f"resuming from the checkpoint {name}")
        return tensors

    return replace(supervisor, save=keep, load=recall)
