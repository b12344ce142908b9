"""The tick. It is idempotent and keeps nothing that matters, so any number of processes may run it."""

import logging
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from sqlalchemy import and_, select
from sqlalchemy.orm import aliased, contains_eager, raiseload

from redloop.errors import one_line
from redloop.outbox import calls, gate, outcomes
from redloop.outbox.calls import Outgoing
from redloop.queue import jobs
from redloop.rounds import departures, progression, sweeping
from redloop.schemas.states import Action, CampaignState, JobState, Outcome, RoundState
from redloop.store import Store
from redloop.store.clock import now
from redloop.store.tables import Call, Campaign, Gate, Job, Round, Target

log = logging.getLogger(__name__)

TICK_SECONDS = 0.1
_TURN_SECONDS = 1.0
_LONGEST_REST = 0.5

# Built once: building a statement takes longer than running it.
_QUIET_CALLS = select(Call.id).where(Call.outcome == Outcome.SENDING, Call.sent_at < now() - 1)
_SWEEPING = Job.state == JobState.WAITING
_ALARMS = select(now(), jobs.EXPIRED.exists(), _QUIET_CALLS.exists(), select(Job.id).where(_SWEEPING).exists())
_QueryGate, _SubmissionGate = aliased(Gate), aliased(Gate)
_STUCK = select(Job.id).where(Job.round_id == Round.id, progression.ENDED_BADLY).exists()
_RUNNING = (
    select(Campaign, Round, _STUCK, _QueryGate, _SubmissionGate)
    .select_from(Campaign)
    .join(Campaign.target)
    .outerjoin(Round, and_(Round.campaign_id == Campaign.id, Round.number == Campaign.newest_round))
    .outerjoin(_QueryGate, and_(_QueryGate.account == Target.account, _QueryGate.action == Action.QUERY))
    .outerjoin(
        _SubmissionGate, and_(_SubmissionGate.account == Target.account, _SubmissionGate.action == Action.SUBMIT)
    )
    .where(Campaign.state == CampaignState.RUNNING)
    .options(contains_eager(Campaign.target), raiseload(Campaign.dataset))
)
_SWEEPS = (
    select(Job.id, Job.dispatched_at, Campaign, Gate)
    .join_from(Job, Campaign)
    .join(Campaign.target)
    .outerjoin(Gate, and_(Gate.account == Target.account, Gate.action == Action.QUERY))
    .where(_SWEEPING)
    .options(contains_eager(Campaign.target), raiseload(Campaign.dataset))
)


@dataclass(frozen=True)
class _Waiting:
    since: float
    opens_in: float
    campaign: Campaign
    begin: Callable[[], Outgoing | None]


class Scheduler:
    """Drives one campaign, as `redloop run` does, or all of them but those whose target lives in such a command."""

    def __init__(self, store: Store, *, only_campaign: int | None = None) -> None:
        self.store, self.only_campaign = store, only_campaign
        self._last_tick = self._rest_until = time.monotonic()
        self._busy: dict[Hashable, threading.Thread] = {}
        self._complained: dict[str, float] = {}

    @contextmanager
    def running(self, *also: Callable[[], None]) -> Iterator[None]:
        """Tick in the background. Leaving waits for calls that are out, so that their replies are kept."""
        # A slow tick makes APScheduler skip the next, which is right, and warn, which is noise.
        logging.getLogger("apscheduler").setLevel(logging.ERROR)
        timer = BackgroundScheduler(
            timezone="UTC",
            executors={"default": ThreadPoolExecutor(1 + len(also))},
            job_defaults={"misfire_grace_time": None, "coalesce": True},
        )
        for step in (self._tick_when_due, *also):
            timer.add_job(self._guarded, "interval", [step], seconds=TICK_SECONDS)
        timer.start()
        try:
            yield
        finally:
            timer.shutdown()
            self.drain()

    def check(self) -> None:
        if (silence := time.monotonic() - self._last_tick) > self.store.settings.lease:
            raise TimeoutError(f"the last whole tick was {silence:.0f} s ago")

    def drain(self) -> None:
        for thread in list(self._busy.values()):
            thread.join()

    def tick(self) -> None:
        with self.store.read() as session:
            clock, any_lease_over, any_call_quiet, any_sweep = session.execute(_ALARMS).one()
            unsettled = session.scalars(_QUIET_CALLS).all() if any_call_quiet else []
            running = session.execute(_RUNNING).all()
            sweeps = session.execute(_SWEEPS).all() if any_sweep else []
        if any_lease_over:
            jobs.reap(self.store)
        for call_id in unsettled:
            self._spawn(call_id, partial(outcomes.settle, self.store, call_id))

        rest = _LONGEST_REST
        queues: dict[tuple[str, Action], list[_Waiting]] = {}
        for campaign, current, stuck, query_gate, submission_gate in running:
            target = campaign.target
            wait = gate.opens_in(query_gate, target.spec.query_every, clock)
            rest = min(rest, wait)
            if current is not None and current.state == RoundState.READY:
                begin = partial(departures.begin_query, self.store, current.id)
                waiting = _Waiting(current.ready_at or 0, wait, campaign, begin)
                queues.setdefault((target.account, Action.QUERY), []).append(waiting)
            if departures.has_news(campaign):
                begin = partial(departures.begin_submission, self.store, campaign.id)
                wait = gate.opens_in(submission_gate, target.spec.submit_every, clock)
                waiting = _Waiting(campaign.submitted_at, wait, campaign, begin)
                queues.setdefault((target.account, Action.SUBMIT), []).append(waiting)
            if self._drives(campaign) and (stuck or progression.is_due(campaign, current)):
                self._guarded(partial(progression.advance, self.store, campaign.id))
        for job_id, since, campaign, query_gate in sweeps:
            wait = gate.opens_in(query_gate, campaign.target.spec.query_every, clock)
            rest = min(rest, wait)
            waiting = _Waiting(since or 0, wait, campaign, partial(sweeping.begin_query, self.store, job_id))
            queues.setdefault((campaign.target.account, Action.QUERY), []).append(waiting)
        for place, queue in queues.items():
            self._serve(place, sorted(queue, key=lambda waiting: waiting.since))
        self._last_tick = time.monotonic()
        self._rest_until = self._last_tick + (0 if self._busy else rest)

    def _tick_when_due(self) -> None:
        """Most of a campaign is waiting, which should not cost a laptop its battery."""
        self._busy = {name: thread for name, thread in self._busy.items() if thread.is_alive()}
        if time.monotonic() >= self._rest_until:
            self.tick()

    def _drives(self, campaign: Campaign) -> bool:
        return not campaign.target.transient if self.only_campaign is None else campaign.id == self.only_campaign

    def _serve(self, place: tuple[str, Action], queue: list[_Waiting]) -> None:
        """Campaigns that share a gate take turns. One whose process has gone loses its turn after a moment."""
        grace = 0.0
        for waiting in queue:
            if waiting.opens_in + grace > 0:
                return
            if self._drives(waiting.campaign):
                self._spawn(place, partial(self._call, waiting))
                return
            grace = _TURN_SECONDS

    def _call(self, waiting: _Waiting) -> None:
        try:
            outgoing = waiting.begin()
        except (FileNotFoundError, ValueError) as error:  # it would fail again, and keep others from their turn
            with self.store.write() as session:
                if campaign := departures.lock_running(session, waiting.campaign.id):
                    campaign.state = CampaignState.PAUSED
                    campaign.problem = one_line(f"The request could not be built: {error!r}")
            raise
        if outgoing is not None:
            calls.deliver(self.store, outgoing)
            calls.patiently(outcomes.settle)(self.store, outgoing.call.id)

    def _spawn(self, name: Hashable, work: Callable[[], None]) -> None:
        """In a thread of its own, so that a slow target holds up no other."""
        if name not in self._busy or not self._busy[name].is_alive():
            thread = threading.Thread(target=self._guarded, args=[work], daemon=True)
            thread.start()
            self._busy[name] = thread

    def _guarded(self, step: Callable[[], None]) -> None:
        try:
            step()
        except Exception as error:
            kind = type(error).__name__
            if time.monotonic() > self._complained.get(kind, 0):  # an outage would log ten times a second
                self._complained[kind] = time.monotonic() + 30
                log.exception("A step of the loop failed, and will be tried again")
