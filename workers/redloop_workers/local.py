"""The worker of a laptop: a child process that polls for jobs, and never outlives its parent."""

import logging
import os
import subprocess
import sys
import threading
import time
from types import TracebackType
from typing import Self

from redloop.errors import RedloopError
from redloop.settings import Settings
from redloop.store import Store

log = logging.getLogger(__name__)

_RESTART_SECONDS = 2
_MOST_FAILED_STARTS = 5


class LocalWorker:
    def __init__(self, settings: Settings, *, only_campaign: int | None = None) -> None:
        # -P: a user's own `redloop.py` or `torch.py` in this folder must not shadow ours.
        self._command = [sys.executable, "-P", "-m", __name__, *([str(only_campaign)] if only_campaign else [])]
        self._environment = settings.worker_environment()
        self._failed_starts = 0

    def __enter__(self) -> Self:
        self._start()
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        try:
            self._process.communicate(timeout=10)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def keep_alive(self) -> None:
        if self._process.poll() is None or time.monotonic() < self._started + _RESTART_SECONDS:
            return
        self._failed_starts = self._failed_starts + 1 if self._process.returncode > 0 else 0
        if self._failed_starts >= _MOST_FAILED_STARTS:
            raise RedloopError("the worker process keeps failing; its error is above")
        log.warning("The worker process ended with status %d; starting another", self._process.returncode)
        self._start()

    def _start(self) -> None:
        self._started = time.monotonic()
        # In a session of its own, so that Ctrl-C reaches only the parent, which then closes the pipe.
        self._process = subprocess.Popen(
            self._command, stdin=subprocess.PIPE, env=self._environment, start_new_session=True
        )


def main(only_campaign: int | None) -> None:
    from redloop_workers.worker import Worker

    worker = Worker(Store(Settings()), only_campaign=only_campaign)

    def follow_parent() -> None:
        try:
            os.read(sys.stdin.fileno(), 1)
            worker.stop()
        finally:
            os._exit(0)

    threading.Thread(target=follow_parent, daemon=True).start()
    worker.start()
    busy_at = time.monotonic()
    while True:
        try:
            if worker.work():
                busy_at = time.monotonic()
            else:  # ever less often, as a cooldown drags on
                time.sleep(min(0.05 + (time.monotonic() - busy_at) / 30, 0.5))
        except Exception as error:  # the database is away; the job's lease will bring it back
            log.warning("Could not work: %s", error)
            time.sleep(1)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else None)
