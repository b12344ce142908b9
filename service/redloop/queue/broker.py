"""Tells Celery workers which jobs wait. A message is only a job's id, so Redis may lose any of them."""

from urllib.parse import parse_qsl, urlencode, urlsplit

from celery import Celery
from sqlalchemy import and_, or_, select, update

from redloop.errors import BadInput
from redloop.queue import jobs
from redloop.schemas.jobs import KINDS, JobLane, kinds_in
from redloop.schemas.states import JobState
from redloop.settings import Settings
from redloop.store import Store
from redloop.store.clock import now
from redloop.store.tables import Job, Worker

TASK = "redloop.work"
_REMIND_SECONDS = 3


def queue_of(lane: JobLane) -> str:
    return f"redloop-{lane}"


def make_celery(settings: Settings) -> Celery:
    if settings.broker_url is None:
        raise BadInput("set REDLOOP_BROKER_URL; without a broker, `redloop serve` runs a worker of its own")
    url = settings.broker_url.get_secret_value()
    app = Celery("redloop", broker=_verified(url) if url.lower().startswith("rediss://") else url)
    app.conf.update(
        task_ignore_result=True,
        task_publish_retry=False,  # the job's row owns all retries
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_transport_options={"socket_connect_timeout": 2, "socket_timeout": 10},
    )
    return app


def _verified(url: str) -> str:
    """Unless its address says otherwise, kombu trusts any certificate."""
    parts = urlsplit(url)
    given = dict(parse_qsl(parts.query))
    defaults = {} if "ssl_cert_reqs" in given else {"ssl_cert_reqs": "required"}
    return parts._replace(query=urlencode(defaults | given)).geturl()


class Dispatcher:
    def __init__(self, store: Store) -> None:
        self._store, self._celery = store, make_celery(store.settings)
        busy = select(Job.id).where(Job.state == JobState.RUNNING, Job.worker == Worker.name).correlate(Worker).exists()
        in_its_lane = or_(*(and_(Worker.lane == lane, Job.kind.in_(kinds_in(lane))) for lane in JobLane))
        idle = select(Worker.name).where(jobs.alive(self._store), in_its_lane, ~busy).correlate(Job).exists()
        unheard = or_(Job.dispatched_at.is_(None), and_(Job.dispatched_at < now() - _REMIND_SECONDS, idle))
        self._due = (
            select(Job.id, Job.kind).where(Job.state == JobState.QUEUED, Job.kind.in_(KINDS), unheard).order_by(Job.id)
        )

    def dispatch(self) -> None:
        """Announce each new job, and again while it waits although a worker of its lane is idle."""
        with self._store.read() as session:
            if session.scalar(self._due) is None:
                return
        with self._store.write() as session:
            due = dict(session.execute(self._due.with_for_update(skip_locked=True, of=Job)).all())
            session.execute(update(Job).where(Job.id.in_(due)).values(dispatched_at=now()))
        with self._celery.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
            for job_id, kind in due.items():
                self._celery.send_task(TASK, [job_id], queue=queue_of(KINDS[kind].lane), connection=connection)

    def check(self) -> None:
        with self._celery.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
