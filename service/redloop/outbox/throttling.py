"""Notices a cooldown that is longer than the user said, which would otherwise waste every second query."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from redloop.store.tables import Call

_REMEMBERED_CALLS = 200


def observed_cooldown(session: Session, call: Call) -> float:
    own = select(Call.status, Call.sent_at, Call.finished_at).filter_by(
        campaign_id=call.campaign_id, action=call.action
    )
    recent = session.execute(own.where(Call.status.is_not(None)).order_by(Call.id.desc()).limit(_REMEMBERED_CALLS))
    return shortest_safe_gap([(status == 429, sent, finished or sent) for status, sent, finished in recent][::-1])


def shortest_safe_gap(calls: Sequence[tuple[bool, float, float]]) -> float:
    """From whether each call was throttled, and when it left and ended. 0 unless the throttling goes by the gap."""
    gaps: dict[bool, list[float]] = {True: [], False: []}
    last_accepted = None
    for throttled, sent_at, finished_at in calls:
        if last_accepted is not None:
            gaps[throttled].append(sent_at - last_accepted)
        last_accepted = last_accepted if throttled else finished_at
    # A busy server throttles now and then, whatever the gap.
    if len(gaps[True]) < 2 or not gaps[False] or max(gaps[True]) >= min(gaps[False]):
        return 0
    return min(gaps[False])
