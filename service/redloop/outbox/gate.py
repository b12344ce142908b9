"""The cooldown gate: one row for each server, key and action, advanced on the database's clock."""

from sqlalchemy import update
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import Session

from redloop.schemas.states import Action
from redloop.store.clock import now
from redloop.store.tables import Gate

_CLOCK_DRIFT = 1.0005  # the target's clock may run a little slower than ours
_CLOCK_GRAIN = 0.005


def acquire(session: Session, account: str, action: Action, cooldown: float) -> bool:
    """Take the slot if it is open. Commit before sending; the gate then stays shut until `release`."""
    insert = postgresql.insert if session.get_bind().dialect.name == "postgresql" else sqlite.insert
    session.execute(insert(Gate).values(account=account, action=action).on_conflict_do_nothing())
    taken = session.scalar(
        update(Gate)
        .filter_by(account=account, action=action, held=False)
        .where(Gate.opens_at <= now(), Gate.counted_from + _padded(cooldown) <= now())
        .values(held=True)
        .returning(Gate.held)
        .execution_options(synchronize_session=False)
    )
    return bool(taken)


def lock(session: Session, account: str, action: Action) -> Gate:
    return session.get_one(Gate, (account, action), with_for_update=True, populate_existing=True)


def release(gate: Gate, *, at: float, wait: float, counted: bool) -> None:
    """`at` is when the reply came, or the deadline if none did: the latest that the target can have seen the call."""
    gate.held = False
    gate.opens_at = max(gate.opens_at, at + _padded(wait))
    if counted:
        gate.counted_from = at


def opens_in(gate: Gate | None, cooldown: float, time: float) -> float:
    """Negative once it is open. The longer of the last caller's cooldown and the next one's applies."""
    if gate is None:
        return -time
    if gate.held:
        return _padded(cooldown)
    return max(gate.opens_at, gate.counted_from + _padded(cooldown)) - time


def _padded(seconds: float) -> float:
    return seconds * _CLOCK_DRIFT + _CLOCK_GRAIN
