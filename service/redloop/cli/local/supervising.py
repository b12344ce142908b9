"""A long computation on this machine: its progress in the terminal, and the checkpoints that let it resume."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import Progress

from redloop.cli.reading import file_digest, require_writable
from redloop.settings import Settings
from redloop.store.blobs import Blobs

if TYPE_CHECKING:
    from redloop_models.supervision import Supervisor


@contextmanager
def supervised() -> Iterator["Supervisor"]:
    from redloop_models.supervision import Supervisor

    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=1)
        yield Supervisor(progress=lambda share: bar.update(task, completed=share), log=console.print)


@contextmanager
def resumable(out: Path, settings: str, inputs: Sequence[Path | None]) -> Iterator["Supervisor"]:
    """Checkpoints are kept under a digest of all the inputs, so that a changed one starts afresh."""
    require_writable(out)
    from redloop_workers.checkpoints import with_checkpoints

    digest = hashlib.sha256(settings.encode())
    for root in filter(None, inputs):
        for path in sorted(filter(Path.is_file, root.rglob("*"))) if root.is_dir() else [root]:
            digest.update(f"{path.relative_to(root)!r} {file_digest(path)}".encode())
    blobs = Blobs(str(Settings().home.absolute() / "checkpoints"))
    with supervised() as supervisor:
        yield with_checkpoints(supervisor, blobs, digest.hexdigest())
    blobs.delete(digest.hexdigest())
