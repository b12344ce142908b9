"""A Celery consumer for one worker. Jobs run in its own process, which keeps its models warm."""

from redloop.queue.broker import TASK, make_celery, queue_of
from redloop.schemas.jobs import JobLane
from redloop.store.tables import Job
from redloop_workers.worker import Worker


def consume(worker: Worker) -> None:
    def work(job_id: int) -> None:
        worker.work(Job.id == job_id)

    app = make_celery(worker.store.settings)
    app.task(work, name=TASK)
    # The controller, unlike Celery's command, leaves signals to us: SIGTERM must hand the job back, not wait for it.
    app.WorkController(
        hostname=worker.name,
        queues=[queue_of(lane) for lane in JobLane if worker.lane in (None, lane)],
        pool_cls="solo",
        concurrency=1,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    ).start()
