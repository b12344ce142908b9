"""Reads a user's files for a command, in a process of its own: torch and the decoders' memory go with it."""

import hashlib
import multiprocessing
import tempfile
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

from redloop.errors import BadInput
from redloop.schemas.inputs import Reading
from redloop_models.images import ImageSet, read_images

Result = TypeVar("Result")


def images_at(path: Path, reading: Reading) -> ImageSet:
    read = partial(read_images, path, **reading.reader_options)
    try:
        return _apart(read) if path.suffix.lower() in (".pt", ".pth") else read()
    except ValueError as error:
        raise BadInput(str(error)) from error


def check_surrogates(given: list[str]) -> list[tuple[str, Path | None]]:
    """Each one's name, and its file if it has one. All are loaded now, before a query is spent."""
    try:
        return _apart(partial(_load_all, given)) if given else []
    except ValueError as error:
        raise BadInput(str(error)) from error


def require_writable(folder: Path) -> None:
    """Before the work, not after it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise BadInput(f"cannot write to {folder}: {error.strerror}") from error


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _load_all(given: list[str]) -> list[tuple[str, Path | None]]:
    from redloop_models.surrogates import load_native, load_timm

    loaded: list[tuple[str, Path | None]] = []
    for each in given:
        path = Path(each)
        try:
            if path.is_file() or path.suffix == ".safetensors":
                load_native(path.read_bytes())
                loaded.append((path.name, path))
            else:
                loaded.append((load_timm(each).name, None))
        except (ValueError, OSError) as error:
            raise ValueError(f"surrogate {each}: {error}") from None
    return loaded


def _apart(work: Callable[[], Result]) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(work).result()
        except (BrokenExecutor, MemoryError) as error:
            raise ValueError("reading the file ran out of memory or crashed") from error
