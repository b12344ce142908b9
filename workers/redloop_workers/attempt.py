"""One try at one job, kept alive by a heartbeat."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from sqlalchemy.orm import Session

from redloop.durations import format_duration
from redloop.errors import one_line
from redloop.queue import jobs
from redloop.store import Store
from redloop.store.tables import Job

log = logging.getLogger(__name__)

_LEASES_TO_STOP = 4  # how long a job may go on after it was cancelled or ran out of time


class Attempt:
    def __init__(self, store: Store, job: Job) -> None:
        self.store, self.job = store, job
        self._started = time.monotonic()
        self._share = 0.0
        self._lines: list[str] = []
        self._lost = False
        self._writing = threading.RLock()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def progress(self, share: float) -> None:
        """Call it between steps: this is where a job stops that was cancelled or ran out of time."""
        self._share = min(max(share, 0.0), 1.0)
        if self._lost:
            raise jobs.LeaseLost

    def log(self, line: str) -> None:
        self._lines.append(f"[{self.seconds:6.1f}s] {line}\n")

    def finishing(self, result: dict[str, Any] | None = None) -> AbstractContextManager[Session]:
        return jobs.finishing(self.store, self.job, result, self._unwritten_log())

    def fail(self, reason: str, trace: str = "", *, retry: bool) -> None:
        jobs.fail(self.store, self.job, reason, self._unwritten_log() + trace, retry=retry)

    def beat(self) -> None:
        with self._writing:
            lines = self._lines[:]
            jobs.heartbeat(self.store, self.job, self._share, "".join(lines))
            del self._lines[: len(lines)]

    @contextmanager
    def kept_alive(self, when_stuck: Callable[[], None]) -> Iterator[None]:
        """`when_stuck` is called, in another thread, if the work goes on long after it has ceased to count."""
        over = threading.Event()
        threading.Thread(target=self._watch, args=[over, when_stuck], daemon=True).start()
        try:
            yield
        finally:
            over.set()

    def _unwritten_log(self) -> str:
        with self._writing:
            lines, self._lines = self._lines, []
        return "".join(lines)

    def _watch(self, over: threading.Event, when_stuck: Callable[[], None]) -> None:
        with suppress(jobs.LeaseLost):
            self._keep_beating(over)
        self._lost = True
        if not over.wait(_LEASES_TO_STOP * self.store.settings.lease):
            when_stuck()

    def _keep_beating(self, over: threading.Event) -> None:
        lease, limit = self.store.settings.lease, self.store.settings.job_timeout
        while not over.wait(min(lease / 4, 1)):
            try:
                if self.seconds > limit:  # another try would take as long
                    self.fail(f"the job ran for over {format_duration(limit)} (REDLOOP_JOB_TIMEOUT)", retry=False)
                    return
                self.beat()
            except jobs.LeaseLost:
                raise
            except Exception as error:  # the database may be back before the lease ends
                log.warning("Job %d missed a heartbeat: %s", self.job.id, one_line(error))
