"""A trained model is a folder of two files: tensors, and JSON that describes them. Loading one runs no code."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

FILES = WEIGHTS, DESCRIPTION = "model.safetensors", "model.json"
FORMAT_VERSION = 1


class Header(BaseModel):
    """Each kind of model adds its own fields, and narrows `kind` to a literal."""

    kind: str
    format_version: int = FORMAT_VERSION


Description = TypeVar("Description", bound=Header)


def save_model(folder: Path, description: Header, tensors: dict[str, Tensor]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    weights = save({name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()})
    for name, content in ((WEIGHTS, weights), (DESCRIPTION, description.model_dump_json(indent=2).encode())):
        (folder / f".{name}").write_bytes(content)
    for name in FILES:
        (folder / f".{name}").replace(folder / name)


def load_model(folder: Path, schema: type[Description], kind: str) -> tuple[Description, dict[str, Tensor]]:
    try:
        text = (folder / DESCRIPTION).read_bytes()
        header = Header.model_validate_json(text)
        if header.kind != kind:
            raise ValueError(f"{folder.name} is a model for {header.kind[:40]}, not for {kind}")
        if header.format_version > FORMAT_VERSION:
            raise ValueError(f"{folder.name} has format version {header.format_version}; upgrade redloop to load it")
        return schema.model_validate_json(text), load_file(folder / WEIGHTS)
    except (OSError, ValidationError, SafetensorError) as error:
        raise ValueError(
            f"{folder.name} is no whole model from `redloop {kind} train` ({type(error).__name__})"
        ) from error
