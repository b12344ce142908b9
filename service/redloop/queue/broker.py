"""Tells Celery workers which jobs wait. A message is only a job's id, so Redis may lose any of them."""

from celery import Celery
from sqlalchemy import and_, or_, select, update

from redloop.errors import BadInput
from redloop.queue import jobs
from redloop.schemas.states import JobState
from redloop.settings import Settings
from redloop.store import Store
from redloop.store.clock import now
from redloop.store.tables import Job, Worker

TASK = "redloop.work"
_REMIND_SECONDS = 3


def make_celery(settings: Settings) -> Celery:
    if settings.broker_url is None:
        raise BadInput("set REDLOOP_BROKER_URL; without a broker, `redloop serve` runs a worker of its own")
    hard_limit = settings.job_timeout + 60
    app = Celery("redloop", broker=settings.broker_url.get_secret_value())
    app.conf.update(
        task_default_queue="redloop",
        task_ignore_result=True,
        task_publish_retry=False,  # the job's row owns all retries
        task_acks_late=True,
        task_time_limit=hard_limit,
        worker_prefetch_multiplier=1,
        worker_pool_start_method="spawn",  # CUDA does not survive a fork
        worker_proc_alive_timeout=300,
        worker_enable_remote_control=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_transport_options={
            "visibility_timeout": 2 * hard_limit,
            "socket_connect_timeout": 2,
            "socket_timeout": 10,
        },
    )
    return app


class Dispatcher:
    def __init__(self, store: Store) -> None:
        self._store, self._celery = store, make_celery(store.settings)
        busy = select(Job.id).where(Job.state == JobState.RUNNING, Job.worker == Worker.name).correlate(Worker).exists()
        idle = select(Worker.name).where(jobs.alive(self._store), Worker.only_campaign.is_(None), ~busy).exists()
        unheard = or_(Job.dispatched_at.is_(None), and_(Job.dispatched_at < now() - _REMIND_SECONDS, idle))
        self._due = select(Job.id).where(Job.state == JobState.QUEUED, unheard).order_by(Job.id)

    def dispatch(self) -> None:
        """Announce each new job, and again while it waits although a worker is idle."""
        with self._store.read() as session:
            if session.scalar(self._due) is None:
                return
        with self._store.write() as session:
            job_ids = session.scalars(self._due.with_for_update(skip_locked=True, of=Job)).all()
            session.execute(update(Job).where(Job.id.in_(job_ids)).values(dispatched_at=now()))
        with self._celery.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
            for job_id in job_ids:
                self._celery.send_task(TASK, [job_id], connection=connection)

    def check(self) -> None:
        with self._celery.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
