"""A saved model is a folder, or the zip of one."""

import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from redloop_models.images import open_collection


@contextmanager
def model_folder(model: Path, files: Collection[str]) -> Iterator[Path]:
    """Only the named files are unpacked."""
    if model.is_dir():
        yield model
        return
    with tempfile.TemporaryDirectory() as scratch, open_collection(model) as members:
        (folder := Path(scratch, model.name)).mkdir()
        for name, opener in members.items():
            if Path(name).name in files:
                with opener() as source, (folder / Path(name).name).open("wb") as copy:
                    shutil.copyfileobj(source, copy)
        yield folder
