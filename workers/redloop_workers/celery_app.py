"""The Celery worker. Its parent never imports torch; each child takes one GPU and keeps its models warm."""

import os
import signal
import subprocess
import sys
import threading
import time
from functools import cache
from typing import TYPE_CHECKING

from billiard import current_process
from celery import signals
from celery.worker import state

from redloop.queue.broker import TASK, make_celery
from redloop.settings import Settings
from redloop.store import Store
from redloop.store.tables import Job

if TYPE_CHECKING:
    from redloop_workers.worker import Worker

app = make_celery(Settings())
app.conf.imports = [__name__]


@cache
def _worker() -> "Worker":
    from redloop_workers.worker import Worker

    worker = Worker(Store(Settings()))
    worker.start()
    return worker


def _work(job_id: int) -> None:
    _worker().work(Job.id == job_id)


def _start_child(**_: object) -> None:
    if len(gpus := os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")) > 1:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus[current_process().index]
    _worker()


def _stop_child(**_: object) -> None:
    _worker().stop()


app.task(_work, name=TASK)
signals.worker_process_init.connect(_start_child)
signals.worker_process_shutdown.connect(_stop_child)


def run_worker(idle_seconds: float | None) -> None:
    Store(Settings()).engine.dispose()  # so that wrong settings stop the start
    count = [sys.executable, "-P", "-c", "import torch; print(torch.cuda.device_count())"]
    gpus = int(subprocess.run(count, check=True, capture_output=True).stdout)
    if gpus > 1:
        os.environ.setdefault("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus))))
    if idle_seconds is not None:
        watch = threading.Thread(target=_exit_when_idle, args=[idle_seconds], daemon=True)
        signals.worker_ready.connect(lambda **_: watch.start(), weak=False)
    options = ["--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel=WARNING"]
    app.worker_main(["worker", f"--concurrency={max(gpus, 1)}", f"--hostname=redloop-{os.getpid()}@%h", *options])


def _exit_when_idle(seconds: float) -> None:
    since, done = time.monotonic(), 0
    while time.monotonic() - since < seconds:
        time.sleep(0.2)
        if state.active_requests or state.total_count[TASK] != done:
            since, done = time.monotonic(), state.total_count[TASK]
    os.kill(os.getpid(), signal.SIGTERM)
