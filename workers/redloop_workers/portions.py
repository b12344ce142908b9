"""A round in portions, so that its first requests are out while the rest are crafted."""

import math
import time
from collections.abc import Iterator

from sqlalchemy import select

from redloop.queue import jobs
from redloop.schemas.states import RoundState
from redloop.store import Store, find
from redloop.store.tables import Campaign, Job, Round
from redloop_models.core.observations import Slot
from redloop_workers.attempt import Attempt

_SECONDS = 0.25


class Portion:
    """The slots that are crafted within a moment or, unless it is `timed`, all of them."""

    def __init__(self, slots: Iterator[Slot], *, timed: bool) -> None:
        self._slots, self._ends, self.is_last = slots, time.monotonic() + (_SECONDS if timed else math.inf), False

    def __iter__(self) -> Iterator[Slot]:
        for slot in self._slots:
            yield slot
            if time.monotonic() > self._ends:
                return
        self.is_last = True


def may_leave_early(store: Store, campaign: Campaign, number: int) -> bool:
    """Single pictures may, unless the last round's job broke. If that happens again, it must fail the whole round."""
    if campaign.target.spec.per_request > 1:
        return False
    last = select(Job.attempts).join(Round, Round.id == Job.round_id)
    last = last.where(Round.campaign_id == campaign.id, Round.number == number - 1)
    with store.read() as session:
        return max(session.scalars(last), default=1) == 1


def end_early(attempt: Attempt) -> bool:
    """If an earlier attempt offered a part of the round, that is the round: its answers have outdated the plan."""
    with jobs.holding(attempt.store, attempt.job) as session:
        if find(session, Round, attempt.job.round_id or 0).state == RoundState.CRAFTING:
            return False
    with attempt.finishing() as session:
        find(session, Round, attempt.job.round_id or 0).crafting = False
    return True
