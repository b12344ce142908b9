"""What the jobs that work on files share: fetching those, checkpoints, and storing what they make."""

import re
from pathlib import Path

from redloop.resources import files
from redloop.store import find
from redloop.store.tables import File
from redloop_models.supervision import Supervisor
from redloop_workers.attempt import Attempt
from redloop_workers.checkpoints import with_checkpoints


def checkpoints_of(attempt: Attempt) -> str:
    return f"{attempt.job.folder}/checkpoints"


def supervisor_of(attempt: Attempt) -> Supervisor:
    supervisor = Supervisor(progress=attempt.progress, log=attempt.log)
    return with_checkpoints(supervisor, attempt.store.blobs, checkpoints_of(attempt))


def fetch(attempt: Attempt, file_ids: list[int], scratch: Path) -> dict[int, Path]:
    paths = {}
    for file_id in set(file_ids):
        with attempt.store.read() as session:
            file = find(session, File, file_id)
        # The name is kept for messages and for its suffix, but it is the uploader's, so it chooses no folder.
        paths[file_id] = scratch / str(file_id) / (re.sub(r"[^\w.-]", "_", file.name[-60:]).lstrip(".") or "file")
        paths[file_id].parent.mkdir()
        attempt.store.blobs.download(file.blob, paths[file_id])
    return paths


def stored(attempt: Attempt, made: Path) -> File:
    """The row is the caller's to add."""
    with made.open("rb") as content:
        file = files.stored(attempt.store, str(attempt.job.folder), made.name, content)
    file.job_id = attempt.job.id
    return file
