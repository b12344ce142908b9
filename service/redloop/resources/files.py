"""Files that jobs take and make. The API stores and serves them, and never opens one."""

import io
from typing import BinaryIO

from sqlalchemy import select
from sqlalchemy.orm import Session

from redloop.errors import Conflict
from redloop.queue import jobs
from redloop.schemas.jobs import REQUEST, NewJob
from redloop.store import Store, find
from redloop.store.blobs import new_folder
from redloop.store.tables import File, Job


def stored(store: Store, folder: str, name: str, content: BinaryIO) -> File:
    """The blob is written; the row is the caller's to add."""
    return File(name=name, blob=store.blobs.put(folder, content), bytes=content.seek(0, io.SEEK_END))


def upload(store: Store, name: str, content: BinaryIO) -> File:
    file = stored(store, new_folder("files"), name, content)
    with store.write() as session:
        session.add(file)
    return file


def delete(store: Store, file_id: int) -> None:
    with store.write() as session:
        file = find(session, File, file_id, lock=True)
        _require_unused(session, file)
        session.delete(file)
    store.blobs.delete(file.blob)


def start_job(store: Store, request: NewJob) -> int:
    with store.write() as session:
        for file_id in sorted(request.files):
            find(session, File, file_id, lock=True)
        job = Job(kind=request.kind, payload=request.model_dump(), folder=new_folder("jobs"))
        session.add(job)
    return job.id


def delete_job(store: Store, job_id: int) -> None:
    """With the files that it made. If it is running, it stops."""
    with store.write() as session:
        job = find(session, Job, job_id, lock=True)
        if job.folder is None:
            raise Conflict("this job belongs to a campaign, data set or surrogate, and is deleted with that")
        for file in session.scalars(select(File).filter_by(job_id=job_id).with_for_update()):
            _require_unused(session, file)
        session.delete(job)
    store.blobs.delete(job.folder)


def _require_unused(session: Session, file: File) -> None:
    for job in session.scalars(select(Job).where(jobs.UNFINISHED, Job.folder.is_not(None))):
        if file.id in REQUEST.validate_python(job.payload).files:
            raise Conflict(f"job {job.id} has yet to finish with {file.name}")
