"""One try at one job, kept alive by a heartbeat."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from sqlalchemy.orm import Session

from redloop.durations import format_duration
from redloop.queue import jobs
from redloop.store import Store
from redloop.store.tables import Job

log = logging.getLogger(__name__)


class Attempt:
    def __init__(self, store: Store, job: Job) -> None:
        self.store, self.job = store, job
        self._started = time.monotonic()
        self._share = 0.0
        self._lines: list[str] = []
        self._lost = False
        self._beating = threading.Lock()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def progress(self, share: float) -> None:
        """Call it between steps: this is where a cancelled job stops."""
        self._share = min(max(share, 0.0), 1.0)
        if self._lost:
            raise jobs.LeaseLost
        if self.seconds > (limit := self.store.settings.job_timeout):
            raise TimeoutError(f"the job ran for over {format_duration(limit)} (REDLOOP_JOB_TIMEOUT)")

    def log(self, line: str) -> None:
        self._lines.append(f"[{self.seconds:6.1f}s] {line}\n")

    def finishing(self, result: dict[str, Any] | None = None) -> AbstractContextManager[Session]:
        self.beat()
        return jobs.finishing(self.store, self.job, result)

    def beat(self) -> None:
        with self._beating:
            lines = self._lines[:]
            jobs.heartbeat(self.store, self.job, self._share, "".join(lines))
            del self._lines[: len(lines)]

    @contextmanager
    def kept_alive(self) -> Iterator[None]:
        over = threading.Event()
        threading.Thread(target=self._keep_beating, args=[over], daemon=True).start()
        try:
            yield
        finally:
            over.set()

    def _keep_beating(self, over: threading.Event) -> None:
        settings = self.store.settings
        while not over.wait(min(settings.lease / 4, 1)) and self.seconds < settings.job_timeout:
            try:
                self.beat()
            except jobs.LeaseLost:
                self._lost = True
                return
            except Exception as error:  # the database may be back before the lease ends
                log.warning("Job %d missed a heartbeat: %s", self.job.id, error)
