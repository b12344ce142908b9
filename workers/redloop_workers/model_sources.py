"""The ways to name a model on the command line. Only a local command and its own worker open one, never a request."""

import os
import re
import runpy
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from redloop.protocols.tensors import TensorOptions
from redloop.resources.surrogates import HUB_NAME

Shape = tuple[int, int, int]
_FILES = (".onnx", ".safetensors")

IN_MEMORY: dict[str, Any] = {}
"""The models that a Python call was given, for its worker, which is a thread of the same process."""


class LocalSource(BaseModel):
    """What a local command's worker needs to open a surrogate where it lies."""

    source: str
    shape: Shape  # of the images
    # The rest is for a target that is its own surrogate.
    target: TensorOptions | None = None
    output_name: str | None = None
    certainty: float | None = None


@contextmanager
def held_in_memory(model: object) -> Iterator[str]:
    """Yields a source that names it."""
    IN_MEMORY[source := f"model-{uuid.uuid4().hex}"] = model
    try:
        yield source
    finally:
        del IN_MEMORY[source]


def names_a_model(source: str) -> bool:
    """As opposed to an address, or one that lacks its http://."""
    if "://" in source or source.startswith("localhost/"):
        return False
    is_published = source.startswith("timm/") or is_on_hub(source)
    return is_published or is_code(source) or source.endswith(_FILES) or _is_folder(source)


def is_on_hub(source: str) -> bool:
    """OWNER/NAME, unless a path is called so."""
    return bool(re.fullmatch(HUB_NAME, source)) and not (source.endswith(_FILES) or Path(source[:250]).exists())


def is_code(source: str) -> bool:
    return ".py:" in source


def files_of(source: str) -> list[Path]:
    """None for a published model."""
    path = Path(source.rpartition(":")[0] if is_code(source) else source)
    if _is_folder(source):
        return sorted(file for file in path.iterdir() if file.suffix in (".json", ".safetensors", ".bin"))
    return [path] if path.is_file() else []


def open_model(source: str) -> Any:
    """The module or function in the user's code, or else a `Surrogate`. Loading someone's code can raise anything."""
    if is_code(source):
        return _named_in_file(source)
    from redloop_models.surrogates import hugging_face, load_native, load_timm

    if _is_folder(source):
        return hugging_face.load_folder(Path(source))
    if Path(source).is_file() or source.endswith(".safetensors"):
        return load_native(Path(source).read_bytes())
    return hugging_face.load_hub(source) if is_on_hub(source) else load_timm(source)


def is_torch_module(model: object) -> bool:
    """Without importing torch, which takes seconds."""
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def _is_folder(source: str) -> bool:
    return os.path.isdir(source)  # noqa: PTH112 (Path raises on a very long name, and takes "" for ".")


def _named_in_file(source: str) -> Any:
    file, _, name = source.rpartition(":")
    sys.path.append(str(Path(file).absolute().parent))  # for the modules beside it
    found: Any = runpy.run_path(file).get(name)
    if not callable(found):
        raise ValueError(f"the file has no module or function called {name!r}")
    return found
