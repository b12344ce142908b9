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


def images_at(path: Path, reading: Reading, annotations: Path | None = None) -> ImageSet:
    read = partial(read_images, path, annotations=annotations, **reading.reader_options)
    try:
        return apart(read) if path.suffix.lower() in (".pt", ".pth") else read()
    except ValueError as error:
        raise BadInput(str(error)) from error


def require_writable(folder: Path) -> None:
    """Refuses a folder for results that cannot be written to, before any work is done."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise BadInput(f"cannot write to {folder}: {error.strerror}") from error


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def apart(work: Callable[[], Result]) -> Result:
    """Does the work in a process of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(work).result()
        except (BrokenExecutor, MemoryError) as error:
            raise ValueError("reading the file ran out of memory or crashed") from error
