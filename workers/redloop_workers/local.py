"""Workers in child processes of this one. Each is replaced if it dies or freezes, and never outlives its parent."""

import logging
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import IO, Self

from redloop.errors import RedloopError
from redloop.queue import jobs
from redloop.schemas.jobs import JobLane, kinds_in
from redloop.settings import Settings
from redloop.store import Store
from redloop.store.tables import Job
from redloop_workers import child

log = logging.getLogger(__name__)

_RESTART_SECONDS = 2
_MOST_FAILED_STARTS = 5
_LEAST_PATIENCE = 10  # seconds without a pulse; loading a large library holds up every thread
_LOOK_SECONDS = 0.25


class LocalWorker:
    """Call `keep_alive` every second or more often. With `celery` it is told of jobs, and does not look for them."""

    def __init__(
        self,
        settings: Settings,
        *,
        only_campaign: int | None = None,
        lane: JobLane | None = None,
        celery: bool = False,
        variables: Mapping[str, str] = {},
    ) -> None:
        # -P: a user's own `redloop.py` or `torch.py` in this folder must not shadow ours.
        self._command = [sys.executable, "-P", "-m", child.__name__, *(["--celery"] if celery else [])]
        self._command += [f"--lane={lane}"] if lane else []
        self._command += [f"--only-campaign={only_campaign}"] if only_campaign else []
        self._environment = settings.worker_environment() | dict(variables)
        self._patience, self._own_session = max(settings.lease, _LEAST_PATIENCE), not celery
        self._failed_starts = 0
        self._silence = self._checked_at = self._started = self.busy_at = 0.0
        self._process: subprocess.Popen[bytes]

    def __enter__(self) -> Self:
        self._start()
        return self

    def __exit__(self, *_: object) -> None:
        self.ask_to_stop()
        try:
            self._process.wait(timeout=10)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def ask_to_stop(self) -> None:
        if self._process.stdin:
            self._process.stdin.close()

    def keep_alive(self) -> None:
        # Time in which this process was itself stopped or asleep is not held against the child.
        self._silence += min(time.monotonic() - self._checked_at, 1)
        self._checked_at = time.monotonic()
        if self._silence > self._patience and self._process.poll() is None:
            log.warning("The worker process has frozen")
            self._process.kill()
        if self._process.poll() is None or time.monotonic() < self._started + _RESTART_SECONDS:
            return
        status = self._process.returncode
        self._failed_starts = self._failed_starts + 1 if status > 0 and status != child.REPLACE_ME else 0
        if self._failed_starts >= _MOST_FAILED_STARTS:
            raise RedloopError("the worker process keeps failing; its error is above")
        log.warning("The worker process ended with status %d; starting another", status)
        self.ask_to_stop()
        self._start()

    def _start(self) -> None:
        self._started = self._checked_at = self.busy_at = time.monotonic()
        self._silence = 0.0
        # In a session of its own, a closed terminal reaches only the parent, which then closes the pipe.
        self._process = subprocess.Popen(
            self._command,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self._environment,
            start_new_session=self._own_session,
        )
        threading.Thread(target=self._listen, args=[self._process.stdout], daemon=True).start()

    def _listen(self, pulses: IO[bytes]) -> None:
        with pulses:
            while pulse := pulses.read(1):
                self._silence = 0
                if pulse == child.BUSY:
                    self.busy_at = time.monotonic()


@contextmanager
def worker_for_each_lane(store: Store) -> Iterator[Callable[[], None]]:
    """Yields the step that keeps them alive. That of rounds starts at once, and the others with their first job."""
    with ExitStack() as running:
        workers = [running.enter_context(LocalWorker(store.settings, lane=JobLane.ROUNDS))]
        unstarted = {
            lane: jobs.any_queued(store, Job.kind.in_(kinds_in(lane))) for lane in set(JobLane) - {JobLane.ROUNDS}
        }
        looked_at = 0.0

        def keep_alive() -> None:
            nonlocal looked_at
            for worker in workers:
                worker.keep_alive()
            if time.monotonic() > looked_at + _LOOK_SECONDS:
                looked_at = time.monotonic()
                for lane in [lane for lane, any_queued in unstarted.items() if any_queued()]:
                    workers.append(running.enter_context(LocalWorker(store.settings, lane=lane)))
                    del unstarted[lane]

        yield keep_alive
