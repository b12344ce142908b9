"""The gate: one row for each server and action, advanced on the database's clock.

A target counts a call from its arrival. So we count it from its reply, or from its deadline if none came.
"""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import bindparam, select, update
from sqlalchemy.orm import Session

from redloop.durations import format_duration
from redloop.outbox.throttling import learnt_cooldown
from redloop.outbox.transport import Reply
from redloop.schemas.limits import GateView, Limits, Window
from redloop.schemas.states import Action, Outcome
from redloop.store import events
from redloop.store.clock import time_now
from redloop.store.inserts import insert_if_new
from redloop.store.light_rows import LightRows
from redloop.store.tables import Call, Gate, Target
from redloop.store.tables.base import plain

_CLOCK_DRIFT = 1.0005  # the target's clock may run a little slower than ours
_CLOCK_GRAIN = 0.005
_PLAUSIBLE_SECONDS = 25 * 3600
_LONGEST_BACKOFF, _LONGEST_GUESS = 300, 3600
_UNTIL_A_REPLY = 0.02

_GATES = LightRows(Gate, lock=True)
_NUMBERED_CALL = select(*plain(Call).c["finished_at", "status", "deadline"]).filter_by(
    account=bindparam("account"), action=bindparam("action"), sequence=bindparam("sequence")
)


@contextmanager
def locked(session: Session, account: str, action: Action) -> Iterator[Gate]:
    """Its changes are written on leaving, and the lock is held until the transaction ends."""
    while (gate := _GATES.get(session, account, action)) is None:
        insert_if_new(session, Gate, account=account, action=action)
    yield gate
    _GATES.save(session, gate)


def cooldown_of(limits: Limits, action: Action) -> float:
    return limits.query_every if action == Action.QUERY else limits.submit_every


def opens_in(gate: Gate | None, limits: Limits, action: Action, time: float) -> float:
    """Negative once it is open. The longer of the last caller's wait and the next one's applies."""
    if gate is None:
        return -time
    cooldown = cooldown_of(limits, action)
    wait = max(gate.own_wait_ends, gate.asked_wait_ends, gate.next_slot, gate.counted_from + _padded(cooldown)) - time
    if gate.out >= (limits.in_flight if action == Action.QUERY and not cooldown else 1):
        return max(wait, _padded(cooldown), _UNTIL_A_REPLY)
    return wait


def acquire(session: Session, gate: Gate, limits: Limits, time: float) -> float:
    """Take a slot and return 0, or else the seconds to wait. Commit before sending, and `release` afterwards."""
    if (wait := opens_in(gate, limits, gate.action, time)) > 0:
        return wait
    if gate.action == Action.QUERY:
        for window in limits.windows:
            # A call may leave one period after the call that many places before it.
            if (opens := _leaves_window(session, gate, gate.sent - window.requests, window, time)) > time:
                gate.own_wait_ends = opens  # so that the tick and the dashboard know it too
                return opens - time
        # Being a little late for one slot does not put off the rest.
        spacing = limits.spacing * gate.slowdown
        gate.next_slot = max(gate.next_slot, time - spacing / 2) + spacing
    gate.out, gate.sent = gate.out + 1, gate.sent + 1
    return 0


def release(session: Session, gate: Gate, call: Call, reply: Reply, time: float) -> None:
    """For a call that has its outcome."""
    gate.out -= 1
    gate.failures = 0 if call.outcome == Outcome.ANSWERED else gate.failures + 1
    growth = 2 ** min(gate.failures, 12)
    if call.outcome == Outcome.UNREACHABLE:
        if call.sequence == gate.sent - 1:  # nothing left, so it takes nothing of a quota
            gate.sent, call.sequence = gate.sent - 1, None
        gate.own_wait_ends = max(gate.own_wait_ends, time + min(growth / 2, _LONGEST_BACKOFF))
        return

    wait = call.cooldown
    if reply.status == 429 and call.spacing:
        gate.slowdown = min(2 * gate.slowdown, 1024)
    elif reply.status == 429:
        gate.throttled = call.sequence
    else:
        gate.slowdown = max(0.998 * gate.slowdown, 1)
        wait = max(wait, learnt_cooldown(session, gate, call))
    if reply.status == 429 and reply.retry_after is None:
        # The real limit is tighter than we were told, and each guess costs a query.
        wait = max(wait, min(max(wait, 1) * growth, _LONGEST_GUESS))
    elif gate.failures > 1 and reply.status != 429 and call.outcome != Outcome.REFUSED:
        wait = max(wait, min(growth / 8, _LONGEST_BACKOFF))

    seen = time if reply.status else max(time, call.deadline)
    gate.counted_from = max(gate.counted_from, seen)
    gate.own_wait_ends = max(gate.own_wait_ends, seen + _padded(wait))
    call.wait = max(wait, reply.retry_after or 0)
    heed(gate, reply, time)


def heed(gate: Gate, reply: Reply, time: float) -> None:
    if reply.retry_after:
        gate.asked_wait_ends = max(gate.asked_wait_ends, time + _padded(reply.retry_after))


def is_implausible(seconds: float, cooldown: float) -> bool:
    return seconds > max(_PLAUSIBLE_SECONDS, 4 * cooldown)


def correct(session: Session, target: Target, by: str) -> None:
    """Let the wait in hand go by the target's settings as they now are. A plausible Retry-After still holds."""
    time = time_now(session)
    for action in (Action.QUERY, Action.SUBMIT):
        cooldown = cooldown_of(target.spec, action)
        out = update(Call).filter_by(account=target.account, action=action, heard=False, outcome=Outcome.SENDING)
        session.execute(out.values(cooldown=cooldown))
        with locked(session, target.account, action) as gate:
            before = opens_in(gate, target.spec, action, time)
            gate.own_wait_ends, gate.next_slot, gate.slowdown, gate.throttled = 0, 0, 1, None
            if is_implausible(gate.asked_wait_ends - time, cooldown):
                gate.asked_wait_ends = 0
        if (after := max(opens_in(gate, target.spec, action, time), 0)) < before:
            change = f"from {format_duration(before)} to {format_duration(after)}"
            events.record(session, by, f"Corrected the wait to {action} at {target.name} {change}", target_id=target.id)


def status(session: Session, target: Target) -> GateView:
    gate, time, left = session.get(Gate, (target.account, Action.QUERY)), time_now(session), None
    if target.spec.quota:
        quota = Window.parse(target.spec.quota)
        left = quota.requests - (_calls_within(session, gate, quota, time) if gate else 0)
    return GateView(
        opens_in=max(opens_in(gate, target.spec, Action.QUERY, time), 0),
        asked_wait=max(gate.asked_wait_ends - time, 0) if gate else 0,
        out=gate.out if gate else 0,
        quota_left=left,
    )


def _leaves_window(session: Session, gate: Gate, sequence: int, window: Window, time: float) -> float:
    """When that call stops counting against a limit. For one that is out, when to look again."""
    wanted = {"account": gate.account, "action": gate.action, "sequence": sequence}
    call = session.connection().execute(_NUMBERED_CALL, wanted).first() if sequence >= 0 else None
    if call is None:
        return 0
    if call.finished_at is None:
        return time + min(window.seconds, 1)
    return (call.finished_at if call.status else max(call.finished_at, call.deadline)) + _padded(window.seconds)


def _calls_within(session: Session, gate: Gate, window: Window, time: float) -> int:
    """Calls are numbered in the order of time, so there is no need to count them."""
    recent = range(max(gate.sent - window.requests, 0), gate.sent)
    return len(recent) - bisect_left(
        recent, True, key=lambda call: _leaves_window(session, gate, call, window, time) > time
    )


def _padded(seconds: float) -> float:
    return seconds and seconds * _CLOCK_DRIFT + _CLOCK_GRAIN
