"""A worker: the same under Celery as on a laptop."""

import logging
import os
import socket
import threading
import time
import traceback
import uuid
from collections.abc import Callable
from contextlib import suppress

import torch
from sqlalchemy import ColumnElement

from redloop.errors import RedloopError
from redloop.queue import jobs
from redloop.store import Store
from redloop.store.tables import Campaign, Dataset, Job
from redloop_workers import crafting, evaluation_jobs, forensic_jobs, inputs, sweep_jobs
from redloop_workers.attempt import Attempt

log = logging.getLogger(__name__)

# A job names its kind and nothing else that could be imported or opened.
HANDLERS: dict[str, Callable[[Attempt], None]] = {
    "plan": crafting.plan,
    "craft": crafting.craft,
    "assemble": crafting.assemble,
    "read-images": inputs.read_upload,
    "load-surrogate": inputs.check_surrogate,
    "dag": evaluation_jobs.run,
    "survival": evaluation_jobs.run,
    "survival-photos": evaluation_jobs.run,
    "survival-campaign": sweep_jobs.run,
    **{
        f"{task}-{verb}": forensic_jobs.run
        for task in ("attribution", "watermark")
        for verb in ("train", "predict", "evaluate")
    },
}


class Worker:
    def __init__(self, store: Store, *, only_campaign: int | None = None) -> None:
        self.store, self.only_campaign = store, only_campaign
        self.name = f"{socket.gethostname()}-{os.getpid()}-{uuid.uuid4().hex[:4]}"
        self._job: Job | None = None
        self._stopped = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._announce, daemon=True).start()

    def stop(self) -> None:
        """Hand back the job in hand, so that nobody has to wait for its lease to end."""
        self._stopped.set()
        if job := self._job:
            with suppress(jobs.LeaseLost):
                jobs.release(self.store, job)
        jobs.retire(self.store, self.name)

    def work(self, *which: ColumnElement[bool]) -> bool:
        """Do one queued job, if there is one."""
        if self.only_campaign is not None:
            which += (Job.campaign_id == self.only_campaign,)
        job = self._job = None if self._stopped.is_set() else jobs.claim(self.store, self.name, *which)
        if job is None:
            return False
        attempt = Attempt(self.store, job)
        attempt.log(f"attempt {job.attempts} on {self.name}")
        folder = self._owners_folder(job)
        try:
            with attempt.kept_alive():
                _run(attempt)
        except jobs.LeaseLost:
            if folder and not self._owners_folder(job):  # deleted under us, perhaps before our last write
                self.store.blobs.delete(folder)
        finally:
            self._job = None
        return True

    def _owners_folder(self, job: Job) -> str | None:
        with self.store.read() as session:
            owners = [(Campaign, job.campaign_id), (Dataset, job.dataset_id), (Job, job.id)]
            table, key = next((table, key) for table, key in owners if key is not None)
            return getattr(session.get(table, key), "folder", None)

    def _announce(self) -> None:
        device = torch.cuda.get_device_name() if torch.cuda.is_available() else f"CPU x{torch.get_num_threads()}"
        while not self._stopped.is_set():
            try:
                jobs.announce(self.store, self.name, device, self.only_campaign)
                (self.store.settings.home / "worker-alive").touch()  # for a container's health check
            except Exception as error:
                log.warning("Could not reach the database: %s", error)
            time.sleep(self.store.settings.lease / 4)


def _run(attempt: Attempt) -> None:
    try:
        HANDLERS[attempt.job.kind](attempt)
    except jobs.LeaseLost:
        raise
    except RedloopError as error:  # the input's fault, so another try would end the same way
        attempt.beat()
        jobs.fail(attempt.store, attempt.job, str(error), retry=False)
    except Exception as error:
        attempt.beat()
        jobs.fail(attempt.store, attempt.job, f"{type(error).__name__}: {error}", traceback.format_exc(), retry=True)
