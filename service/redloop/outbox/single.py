"""A call that belongs to no campaign, such as a check or a CSV's submission. It passes the same gate."""

import csv
import io

import httpx
from sqlalchemy import select

from redloop.durations import format_duration
from redloop.errors import BadInput, Conflict
from redloop.outbox import calls, gate, outcomes
from redloop.protocols.requests import submission_request
from redloop.reports.files import from_text
from redloop.resources.targets import key_of
from redloop.schemas.states import Action, Outcome
from redloop.store import Store, find
from redloop.store.clock import time_now
from redloop.store.tables import Call, Gate, Target

MAX_TABLE_BYTES = 10 * 10**6
_HEADERS = (["image_name", "label"], ["image_name", "score"])


class GateShut(Conflict):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"the target's cooldown has {format_duration(seconds)} to run; try again then")
        self.seconds = seconds


def call_once(store: Store, target: Target, action: Action, request: httpx.Request, key: str | None) -> Call:
    with store.read() as session:  # there may be no scheduler to free a gate whose holder died
        out = session.scalars(select(Call.id).filter_by(account=target.account, outcome=Outcome.SENDING)).all()
    for call_id in out:
        outcomes.settle(store, call_id)
    with store.write() as session:
        outgoing = calls.begin(session, target, action, request, key, "calls")
        if outgoing is None:
            shut = session.get(Gate, (target.account, action))
            raise GateShut(max(gate.opens_in(shut, calls.cooldown_of(target, action), time_now(session)), 0.1))
    calls.deliver(store, outgoing)
    outcomes.settle(store, outgoing.call.id)
    with store.read() as session:
        return find(session, Call, outgoing.call.id)


def submit_table(store: Store, target_id: int, content: bytes) -> Call:
    """A CSV of predictions, to the competition's submission route."""
    with store.read() as session:
        target = find(session, Target, target_id)
    if not target.spec.submits:
        raise BadInput("that target takes no submissions")
    key = key_of(store, target)
    request = submission_request(target.spec, key, "submission.csv", _for_a_program(content))
    return call_once(store, target, Action.SUBMIT, request, key)


def check_table_size(size: int) -> None:
    if size > MAX_TABLE_BYTES:
        raise BadInput(f"the file has {size:,} bytes, and a submission may have {MAX_TABLE_BYTES:,}")


def _for_a_program(content: bytes) -> bytes:
    """The names as they are on disk, without the apostrophes that keep a spreadsheet from running them."""
    try:
        rows = [row for row in csv.reader(io.StringIO(content.decode("utf-8-sig"), newline="")) if row]
    except (UnicodeDecodeError, csv.Error) as error:
        raise BadInput(f"the file is no CSV in UTF-8: {error}") from error
    if len(rows) < 2 or rows[0] not in _HEADERS or any(len(row) != 2 for row in rows):
        raise BadInput("a submission is a CSV with the columns image_name,label or image_name,score, and some rows")
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([from_text(cell) for cell in row] for row in rows)
    return text.getvalue().encode()
