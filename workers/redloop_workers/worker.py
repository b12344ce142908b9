"""The one job runner: the same in a thread, in a laptop's child process and under Celery."""

import logging
import os
import socket
import sys
import threading
import time
import traceback
import uuid
from collections.abc import Callable
from contextlib import suppress

from sqlalchemy import ColumnElement, or_

from redloop.errors import RedloopError, one_line
from redloop.queue import jobs
from redloop.resources import surrogates
from redloop.schemas.jobs import JobLane, kinds_in
from redloop.store import Store
from redloop.store.tables import Campaign, Dataset, Job
from redloop_workers.attempt import Attempt
from redloop_workers.tasks import handler_of

log = logging.getLogger(__name__)

# The pause between two looks at the queue is this share of the time since the last job, within these bounds.
_PAUSE_SHARE, _SHORTEST_PAUSE, _LONGEST_PAUSE = 0.005, 0.004, 0.5


class Worker:
    """Takes the jobs of one lane or of all. Only a local command's worker, `only_campaign`, opens the user's paths.

    `when_unfit` is told why, if this process is stuck or has lost its GPU, and should be replaced.
    """

    def __init__(
        self,
        store: Store,
        *,
        only_campaign: int | None = None,
        lane: JobLane | None = None,
        when_unfit: Callable[[str], None] = log.warning,
    ) -> None:
        self.store, self.only_campaign, self.lane, self._when_unfit = store, only_campaign, lane, when_unfit
        self.name = f"{socket.gethostname()}-{os.getpid()}-{uuid.uuid4().hex[:4]}"
        self.device = "not chosen yet"
        self.job: Job | None = None
        self.jobs_done = 0
        self._mine: list[ColumnElement[bool]] = [Job.kind.in_(kinds_in(lane))] if lane else []
        if only_campaign is not None:
            self._mine.append(Job.campaign_id == only_campaign)
        self._any_queued = jobs.any_queued(store, *self._mine)
        self._stopped, self._claiming = threading.Event(), threading.Lock()

    def start(self) -> None:
        """Show up among the live workers, until `stop`."""
        threading.Thread(target=self._announce, daemon=True).start()

    def stop(self) -> None:
        """Hand back the job in hand, so that nobody has to wait for its lease to end."""
        with self._claiming:
            self._stopped.set()
        if job := self.job:
            with suppress(jobs.LeaseLost):
                jobs.release(self.store, job)
        jobs.retire(self.store, self.name)

    def work_until_stopped(self) -> None:
        """Looks at the queue often while jobs follow each other quickly, and seldom during a long cooldown."""
        pause, worked_at = 0.0, time.monotonic()
        while not self._stopped.wait(pause):
            try:
                if self.work():
                    pause, worked_at = 0, time.monotonic()
                else:
                    pause = min(max(_PAUSE_SHARE * (time.monotonic() - worked_at), _SHORTEST_PAUSE), _LONGEST_PAUSE)
            except Exception as error:  # the database is away; the job's lease will bring it back
                log.warning("Could not work: %s", one_line(error))
                pause = 1

    def work(self, *which: ColumnElement[bool]) -> bool:
        """Do one queued job, if there is one."""
        if not self._any_queued() or (job := self._claim(*which)) is None:
            return False
        attempt = Attempt(self.store, job)
        attempt.log(f"attempt {job.attempts} on {self.name}")
        try:
            folder = self._owners_folder(job)
            try:
                with attempt.kept_alive(lambda: self._when_unfit(f"job {job.id} has ended, and its work goes on")):
                    _run(attempt)
            except jobs.LeaseLost:
                if folder and not self._owners_folder(job):  # deleted under us, perhaps before our last write
                    self.store.blobs.delete(folder)
        finally:
            self.job, self.jobs_done = None, self.jobs_done + 1
        if "torch" in sys.modules:  # it takes seconds to import, and some jobs never need it
            self.check_device()
        return True

    def check_device(self) -> None:
        from redloop_models import devices

        if problem := devices.lasting_fault():
            self._when_unfit(f"its GPU has failed: {problem}")
            return
        self.device = devices.device_name()
        if self.lane == JobLane.EVALUATIONS:
            devices.release_memory()  # for the rounds, which share the GPU

    def _claim(self, *which: ColumnElement[bool]) -> Job | None:
        if self.only_campaign is None:
            with self.store.read() as session:
                local = surrogates.campaigns_with_local(session)
            which += (or_(Job.campaign_id.is_(None), Job.campaign_id.not_in(local)),)
        with self._claiming:
            self.job = None if self._stopped.is_set() else jobs.claim(self.store, self.name, *self._mine, *which)
        return self.job

    def _owners_folder(self, job: Job) -> str | None:
        with self.store.read() as session:
            owners = [(Campaign, job.campaign_id), (Dataset, job.dataset_id), (Job, job.id)]
            table, key = next((table, key) for table, key in owners if key is not None)
            return getattr(session.get(table, key), "folder", None)

    def _announce(self) -> None:
        while not self._stopped.is_set():
            try:
                jobs.announce(self.store, self.name, self.device, self.only_campaign, self.lane)
                (self.store.settings.home / "worker-alive").touch()  # for a container's health check
            except Exception as error:
                log.warning("Could not reach the database: %s", one_line(error))
            self._stopped.wait(self.store.settings.lease / 4)


def _run(attempt: Attempt) -> None:
    try:
        handler_of(attempt.job.kind)(attempt)
    except jobs.LeaseLost:
        raise
    except RedloopError as error:  # the input's fault, so another try would end the same way
        attempt.fail(str(error), retry=False)
    except Exception as error:
        attempt.fail(f"{type(error).__name__}: {error}", traceback.format_exc(), retry=True)
