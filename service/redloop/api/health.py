"""For orchestrators and Prometheus. These need no token, so they show counts and no names."""

import logging
from collections.abc import Callable, Iterator

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import func, select

from redloop.api.errors import DOCUMENTED, error_response
from redloop.api.parameters import TheStore
from redloop.errors import one_line
from redloop.queue import jobs
from redloop.schemas.states import CampaignState, JobState
from redloop.store import Store
from redloop.store.tables import Call, Campaign, Job

log = logging.getLogger(__name__)
router = APIRouter(tags=["health"])


class Metrics(Collector):
    def __init__(self, store: Store) -> None:
        self._store, self.registry = store, CollectorRegistry()
        self._requests = Histogram(
            "redloop_request_seconds", "Time to answer a request", ["route", "status"], registry=self.registry
        )
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def observe(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).observe(seconds)

    def collect(self) -> Iterator[Metric]:
        with self._store.read() as session:
            for name, column, states in (("campaigns", Campaign.state, CampaignState), ("jobs", Job.state, JobState)):
                counts = dict(session.execute(select(column, func.count()).group_by(column)).all())
                gauge = GaugeMetricFamily(f"redloop_{name}", f"The {name} in each state", labels=["state"])
                for state in states:
                    gauge.add_metric([state], counts.get(state, 0))
                yield gauge
            calls = CounterMetricFamily(
                "redloop_calls", "Calls to targets that have ended", labels=["action", "outcome"]
            )
            ended = select(Call.action, Call.outcome, func.count()).where(Call.finished_at.is_not(None))
            for action, outcome, count in session.execute(ended.group_by(Call.action, Call.outcome)):
                calls.add_metric([action, outcome], count)
            yield calls
            workers = session.execute(select(func.count()).where(jobs.alive(self._store))).scalar_one()
            yield GaugeMetricFamily("redloop_workers", "Workers that are alive", workers)


@router.get("/healthz")
async def healthz() -> dict[str, str]:
    """The process is up."""
    return {"status": "ok"}


@router.get("/readyz", response_model=dict[str, str], responses={503: DOCUMENTED[503]})
def readyz(request: Request, store: TheStore) -> dict[str, str] | Response:
    """The database and the blobs answer, and the tick runs. A broker that is away is shown, but stops no request."""
    checks: dict[str, Callable[[], None]] = {"store": store.check, **request.app.state.readiness}
    found = dict.fromkeys(checks, "ok")
    for name, check in checks.items():
        try:
            check()
        except Exception as error:
            log.warning("The %s is not ready: %s", name, one_line(error))
            found[name] = "down"
            if name != "broker":
                return error_response(503, f"the {name} is not ready")
    return found


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def metrics(request: Request) -> Response:
    return Response(generate_latest(request.app.state.metrics.registry), media_type=CONTENT_TYPE_LATEST)
