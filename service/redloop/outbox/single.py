"""A call that belongs to no campaign, such as a check or a CSV's submission. It passes the same gate."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from sqlalchemy import select

from redloop.durations import format_duration
from redloop.errors import Conflict
from redloop.outbox import outcomes
from redloop.outbox.dispatch import Outbox, Outgoing, Parcel
from redloop.outbox.transport import Reply
from redloop.protocols import query_request
from redloop.schemas.states import Action, Outcome, Owner
from redloop.store import Store
from redloop.store.tables import Call, Target
from redloop_models.core.pictures import Picture

_PATIENCE = 2.0


class GateShut(Conflict):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"the target's limits allow no call for {format_duration(seconds)}; try again then")
        self.seconds = seconds


def ask_once(store: Store, target: Target, pictures: Sequence[Picture], ids: Sequence[int]) -> tuple[Call, Reply]:
    request = query_request(target.spec, pictures, ids)
    return send_once(
        store, Parcel(owner=Owner.CHECK, target=target, action=Action.QUERY, request=request, pictures=len(ids))
    )


def send_once(store: Store, parcel: Parcel) -> tuple[Call, Reply]:
    with store.read() as session:  # there may be no scheduler to free a gate whose holder died
        out = session.scalars(select(Call.id).filter_by(heard=False, outcome=Outcome.SENDING)).all()
    for call_id in out:
        outcomes.recover(store, call_id)
    give_up = time.monotonic() + _PATIENCE
    # In a thread, so that Ctrl-C and a closing terminal wait for the reply.
    with closing(Outbox(store)) as outbox, ThreadPoolExecutor(1) as sender:
        while not isinstance(outgoing := outbox.begin(parcel), Outgoing):
            if outgoing is None:
                raise Conflict("the target was changed meanwhile; try again")
            if time.monotonic() + outgoing > give_up:
                raise GateShut(outgoing)
            time.sleep(outgoing)
        return sender.submit(outbox.deliver, outgoing).result()
