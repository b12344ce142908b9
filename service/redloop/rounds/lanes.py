"""One owner's requests, taken through one gate as fast as the target's limits allow."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field

from redloop.outbox.dispatch import Outbox, Outgoing, Parcel
from redloop.outbox.transport import Reply
from redloop.rounds import hearing
from redloop.schemas.states import Outcome
from redloop.store import Store
from redloop.store.tables import Call

LONGEST_NAP = 0.6  # a longer wait for the gate is left to the tick
_HEARD_WITHIN = 0.3
_TIME_TO_HEAR = 0.05
_MOST_IN_FLIGHT = 64


@dataclass
class Lane:
    """Replies are graded in batches, between requests. A call that ends badly is heard before another leaves."""

    store: Store
    outbox: Outbox
    campaign_id: int
    careful: bool  # nothing has been understood yet, so the first reply is read before another request leaves
    stopping: threading.Event

    _out: set[Future[tuple[Call, Reply]]] = field(default_factory=set)
    _unheard: dict[int, Reply] = field(default_factory=dict)
    _heard_at: float = field(default_factory=time.monotonic)
    _troubled: bool = False

    def send(self, parcels: Iterator[Parcel], must_yield: Callable[[], bool]) -> bool:
        """True if they all left, and were answered."""
        with ThreadPoolExecutor(_MOST_IN_FLIGHT) as senders:
            try:
                for parcel in parcels:
                    if (outgoing := self._pass_gate(parcel)) is None:
                        return False
                    if parcel.target.spec.in_flight == 1 or self.careful:
                        self._take(*self.outbox.deliver(outgoing))
                    else:
                        self._out.add(senders.submit(self.outbox.deliver, outgoing))
                        self._collect(None if len(self._out) >= parcel.target.spec.in_flight else 0)
                    if self._troubled or must_yield():
                        return False
                    if self.careful or time.monotonic() > self._heard_at + _HEARD_WITHIN:
                        self._hear()
                        self.careful = False
            finally:
                while self._out:
                    self._collect(None)
                self._hear()
        return not self._troubled

    def _pass_gate(self, parcel: Parcel) -> Outgoing | None:
        while not self._troubled and not self.stopping.is_set():
            outgoing = self.outbox.begin(parcel)
            if not isinstance(outgoing, float):
                return outgoing
            if outgoing > LONGEST_NAP:
                break
            opens_at = time.monotonic() + outgoing
            self._collect(0)
            if outgoing > _TIME_TO_HEAR:
                self._hear()
            self.stopping.wait(opens_at - time.monotonic())
        return None

    def _collect(self, patience: float | None) -> None:
        done, self._out = wait(self._out, patience, FIRST_COMPLETED)
        for each in done:
            self._take(*each.result())

    def _take(self, call: Call, reply: Reply) -> None:
        self._unheard[call.id] = reply
        self._troubled |= call.outcome != Outcome.ANSWERED

    def _hear(self) -> None:
        if self._unheard:
            self._troubled |= not hearing.hear(self.store, self.campaign_id, self._unheard)
        self._unheard, self._heard_at = {}, time.monotonic()
