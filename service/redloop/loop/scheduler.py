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
from sqlalchemy.orm import contains_eager, raiseload

from redloop import jobs
from redloop.errors import one_line
from redloop.loop import calls, departures, gate, outcomes, rounds
from redloop.loop.calls import Outgoing
from redloop.schemas.states import Action, CampaignState, JobState, Outcome, RoundState
from redloop.store import Store
from redloop.store.clock import now, time_now
from redloop.store.tables import Call, Campaign, Gate, Job, Round

log = logging.getLogger(__name__)

TICK_SECONDS = 0.1
_TURN_SECONDS = 1.0
_LOOK_FOR_REPLY_AFTER = 1.0


@dataclass(frozen=True)
class _Waiting:
    since: float
    campaign: Campaign
    action: Action
    begin: Callable[[], Outgoing | None]


class Scheduler:
    """Drives one campaign, as `redloop run` does, or all of them but those whose target lives in such a command."""

    def __init__(self, store: Store, *, only_campaign: int | None = None) -> None:
        self.store, self.only_campaign = store, only_campaign
        self._last_tick = time.monotonic()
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
        for step in (self.tick, *also):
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
        jobs.reap(self.store)
        with self.store.read() as session:
            newest = and_(Round.campaign_id == Campaign.id, Round.number == Campaign.newest_round)
            running = session.execute(
                select(Campaign, Round)
                .join(Campaign.target)
                .outerjoin(Round, newest)
                .where(Campaign.state == CampaignState.RUNNING)
                .options(contains_eager(Campaign.target), raiseload(Campaign.dataset))
            ).all()
            accounts = {campaign.target.account for campaign, _ in running}
            gates = {
                (row.account, row.action): row
                for row in session.scalars(select(Gate).where(Gate.account.in_(accounts)))
            }
            crafting = [current.id for _, current in running if current and current.state == RoundState.CRAFTING]
            stuck = set(session.scalars(select(Job.round_id).where(Job.round_id.in_(crafting), _ENDED_BADLY)))
            quiet = select(Call.id).where(Call.outcome == Outcome.SENDING, Call.sent_at < now() - _LOOK_FOR_REPLY_AFTER)
            unsettled = session.scalars(quiet).all()
            clock = time_now(session)

        for call_id in unsettled:
            self._spawn(call_id, partial(self._look_for_reply, call_id))
        queues: dict[tuple[str, Action], list[_Waiting]] = {}
        for campaign, current in running:
            for waiting in self._wishes(campaign, current):
                queues.setdefault((campaign.target.account, waiting.action), []).append(waiting)
            idle = current is None or current.state in (RoundState.ANSWERED, RoundState.LOST)
            if self._drives(campaign) and (
                (idle and not _only_submission_left(campaign)) or (current and current.id in stuck)
            ):
                self._guarded(partial(self._advance, campaign.id))
        for place, queue in queues.items():
            self._serve(place, gates.get(place), sorted(queue, key=lambda waiting: waiting.since), clock)
        self._last_tick = time.monotonic()

    def _drives(self, campaign: Campaign) -> bool:
        return not campaign.target.transient if self.only_campaign is None else campaign.id == self.only_campaign

    def _wishes(self, campaign: Campaign, current: Round | None) -> Iterator[_Waiting]:
        if current is not None and current.state == RoundState.READY:
            begin = partial(departures.begin_query, self.store, current.id)
            yield _Waiting(current.ready_at or 0, campaign, Action.QUERY, begin)
        if departures.has_news(campaign):
            begin = partial(departures.begin_submission, self.store, campaign.id)
            yield _Waiting(campaign.submitted_at, campaign, Action.SUBMIT, begin)

    def _serve(self, place: tuple[str, Action], row: Gate | None, queue: list[_Waiting], clock: float) -> None:
        """Campaigns that share a gate take turns. One whose process has gone loses its turn after a moment."""
        grace = 0.0
        for waiting in queue:
            if gate.opens_in(row, calls.cooldown_of(waiting.campaign.target, waiting.action), clock) + grace > 0:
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

    def _look_for_reply(self, call_id: int) -> None:
        outcomes.settle(self.store, call_id)
        time.sleep(TICK_SECONDS)

    def _advance(self, campaign_id: int) -> None:
        with self.store.write() as session:
            campaign = departures.lock_running(session, campaign_id)
            if campaign is None:
                return
            current = rounds.newest(session, campaign)
            if current is None or current.state in (RoundState.ANSWERED, RoundState.LOST):
                if _has_queries_left(campaign):
                    rounds.open_next(session, campaign)
                elif not departures.has_news(campaign):
                    campaign.state = CampaignState.FINISHED
                    if campaign.score is not None:
                        campaign.problem = None
            elif job := session.scalar(select(Job).where(Job.round_id == current.id, _ENDED_BADLY).limit(1)):
                reason = job.error if job.state == JobState.FAILED else "it was cancelled"
                campaign.state = CampaignState.PAUSED
                campaign.problem = f"Round {current.number} could not be crafted (job {job.id}): {reason}"
                rounds.discard_unsent(session, campaign)

    def _spawn(self, name: Hashable, work: Callable[[], None]) -> None:
        """In a thread of its own, so that a slow target holds up no other."""
        self._busy = {key: thread for key, thread in self._busy.items() if thread.is_alive()}
        if name not in self._busy:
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


_ENDED_BADLY = Job.state.in_([JobState.FAILED, JobState.CANCELLED])


def _has_queries_left(campaign: Campaign) -> bool:
    return campaign.queries < campaign.rounds and not campaign.exhausted


def _only_submission_left(campaign: Campaign) -> bool:
    return not _has_queries_left(campaign) and departures.has_news(campaign)
