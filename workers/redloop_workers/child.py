"""The process that a `LocalWorker` starts. It ends when its input closes, and sends a pulse on its output."""

import argparse
import logging
import os
import signal
import sys
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

from redloop.importing import uncollected

if TYPE_CHECKING:
    from redloop_workers.worker import Worker

log = logging.getLogger(__name__)

BUSY, IDLE = b"+", b"."
REPLACE_ME = 75  # the exit status of a process that did work, and no longer can
_PULSE_SECONDS = 0.5


class Child:
    def __init__(self) -> None:
        self._worker: Worker | None = None
        self._told_to_stop = threading.Event()
        self._pulses = os.dup(sys.stdout.fileno())
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a user's model may print
        # The terminal's signals reach the parent too, which closes the pipe. A batch system sends everyone SIGTERM.
        for from_terminal in (signal.SIGINT, getattr(signal, "SIGHUP", signal.SIGINT)):
            signal.signal(from_terminal, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: self._told_to_stop.set())
        for watch in (self._follow_parent, self._pulse):
            threading.Thread(target=watch, daemon=True).start()

    def work(self, lane: str | None, only_campaign: int | None, celery: bool) -> None:
        # Imported now that the pulse runs, since a slow start is no freeze.
        with uncollected():
            from redloop.schemas.jobs import JobLane
            from redloop.settings import Settings
            from redloop.store import Store
            from redloop_workers.worker import Worker

            own_lane = JobLane(lane) if lane else None
            worker = Worker(Store(Settings()), only_campaign=only_campaign, lane=own_lane, when_unfit=self._give_up)
            self._worker = worker
            if own_lane == JobLane.ROUNDS:
                worker.check_device()
        worker.start()
        if celery:
            from redloop_workers.celery_app import consume

            consume(worker)
        else:
            worker.work_until_stopped()

    def _follow_parent(self) -> None:
        os.read(sys.stdin.fileno(), 1)
        self._told_to_stop.set()

    def _pulse(self) -> None:
        done = 0
        with suppress(BrokenPipeError):
            while not self._told_to_stop.wait(_PULSE_SECONDS):
                before, done = done, self._worker.jobs_done if self._worker else 0
                os.write(self._pulses, BUSY if self._worker is None or self._worker.job or done > before else IDLE)
        self._exit(0)

    def _give_up(self, reason: str) -> None:
        log.warning("A worker process must be replaced: %s", reason)
        self._exit(REPLACE_ME)

    def _exit(self, status: int) -> NoReturn:
        try:
            if self._worker:
                self._worker.stop()
        finally:
            os._exit(status)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--lane")
    parser.add_argument("--only-campaign", type=int)
    parser.add_argument("--celery", action="store_true")
    Child().work(**vars(parser.parse_args()))
