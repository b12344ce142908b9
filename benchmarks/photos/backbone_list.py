"""redloop's list of backbones, with some of it left out."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from redloop_models.backbones.catalogue import read_catalogue
from redloop_models.backbones.probes import probes_of
from redloop_models.devices import choose_device


@contextmanager
def list_without(names: Sequence[str], own: str | None) -> Iterator[None]:
    """`names` are entries or checkpoints. If the entry `own` remains, its probes are made beforehand."""
    with TemporaryDirectory() as folder:
        (path := Path(folder, "backbones.toml")).write_text(f"without = {json.dumps(names)}")
        with patch.dict(os.environ, REDLOOP_BACKBONES=str(path)):
            for entry in read_catalogue():
                if entry.name == own:
                    probes_of(entry, choose_device())
            yield
