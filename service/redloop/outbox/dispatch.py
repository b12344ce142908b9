"""Every remote call: written down, sent at most once, and its reply stored before anything reads it."""

import hashlib
import io
import logging
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

import httpx
from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session
from tenacity import before_sleep_log, retry, stop_after_delay, wait_exponential

from redloop.errors import RedloopError
from redloop.outbox import gate, outcomes
from redloop.outbox.channel import Channel
from redloop.outbox.servers import resolve_account
from redloop.outbox.transport import Reply
from redloop.schemas.states import Action, Outcome, Owner
from redloop.store import Store
from redloop.store.clock import now, time_now
from redloop.store.tables import Call, Target
from redloop.store.tables.base import plain

log = logging.getLogger(__name__)

_SLOWEST_UPLOAD = 2**20  # bytes a second
_EDITS_AND_TIME = select(plain(Target).c.edits, now()).filter_by(id=bindparam("id"))

patiently = retry(
    wait=wait_exponential(0.1, max=2),
    stop=stop_after_delay(86400),
    before_sleep=before_sleep_log(log, logging.WARNING),
    reraise=True,
)


class NoToken(RedloopError):
    """The target's token could not be had, so nothing was sent to the target itself."""

    def __init__(self, reply: Reply) -> None:
        self.outcome, detail = outcomes.classify(reply)
        super().__init__(f"No OAuth token could be had: {reply.error or detail}")


@dataclass(frozen=True, kw_only=True)
class Parcel:
    """A request that is built, outside any lock, and that waits for the gate."""

    owner: Owner
    target: Target
    action: Action
    request: httpx.Request
    pictures: int = 0

    claim: Callable[[Session], Callable[[Call], None] | None] = lambda session: lambda call: None
    """Locks what its owner must, and returns None if it is no longer wanted, or else what to do once it has a call."""


@dataclass(frozen=True)
class Outgoing:
    """A call that has passed the gate. Only the process that made it can send it, so nobody sends it again."""

    call: Call
    request: httpx.Request = field(repr=False)
    channel: Channel = field(repr=False)
    deadline: float


@dataclass(frozen=True)
class _Route:
    edits: int
    account: str
    channel: Channel


class Outbox:
    def __init__(self, store: Store) -> None:
        self._store, self._routes = store, dict[int, _Route]()
        self.in_hand: set[int] = set()  # calls that this process will end itself

    def begin(self, parcel: Parcel) -> Outgoing | float | None:
        """Or else the seconds for which the gate is shut, or None if the parcel is out of date."""
        target, route = parcel.target, self._route(parcel.target)
        if (failure := route.channel.authorise()) is not None:
            raise NoToken(failure)
        timeout = target.spec.timeout + len(parcel.request.content) / _SLOWEST_UPLOAD
        call = _call(parcel.owner, target, parcel.action, parcel.request)
        with self._store.write() as session:
            if (accept := parcel.claim(session)) is None:
                return None
            with gate.locked(session, route.account, parcel.action) as slot:
                # Our own deadline starts first, so it has passed by the time that anybody sees the stored one pass.
                deadline = time.monotonic() + timeout
                edits, sent_at = session.connection().execute(_EDITS_AND_TIME, {"id": target.id}).first() or (None, 0)
                if edits != target.edits:
                    return None
                if wait := gate.acquire(session, slot, target.spec, sent_at):
                    return wait
            call.account, call.sequence, call.pictures = route.account, slot.sent - 1, parcel.pictures
            call.cooldown = gate.cooldown_of(target.spec, parcel.action)
            call.spacing = target.spec.spacing if parcel.action == Action.QUERY else 0
            call.sent_at, call.deadline = sent_at, sent_at + timeout
            session.add(call)
            accept(call)
        self.in_hand.add(call.id)
        return Outgoing(call, parcel.request, route.channel, deadline)

    def deliver(self, outgoing: Outgoing) -> tuple[Call, Reply]:
        """Send, and keep the reply where any replica will find it. The database may be down meanwhile."""
        try:
            reply = outgoing.channel.send(outgoing.request, deadline=outgoing.deadline)
            _keep(self._store, outgoing.call, reply)
            return _end(self._store, outgoing.call.id, reply), reply
        finally:
            self.in_hand.discard(outgoing.call.id)

    def close(self) -> None:
        for route in self._routes.values():
            route.channel.close()
        self._routes.clear()

    def _route(self, target: Target) -> _Route:
        route = self._routes.get(target.id)
        if route is None or route.edits < target.edits:
            key = None if target.sealed_key is None else self._store.vault.unseal(target.sealed_key)
            channel = Channel(target.spec, key, recorder(self._store, target))
            route = self._routes[target.id] = _Route(target.edits, resolve_account(self._store, target), channel)
        return route


def recorder(store: Store, target: Target) -> Callable[[Action, httpx.Request, Reply], None]:
    """Puts a call for a token or for metadata in the audit log. Those pass no gate."""

    def record(action: Action, request: httpx.Request, reply: Reply) -> None:
        call = _call(Owner.TARGET, target, action, request)
        call.outcome, call.detail = outcomes.classify(reply)
        call.status, call.heard = reply.status, True
        if action == Action.TOKEN:  # its body is the secret, and a digest would let a reader test guesses
            call.request_sha256 = ""
        _keep(store, call, reply)
        with store.write() as session:
            call.sent_at = call.deadline = call.finished_at = time_now(session)
            session.add(call)

    return record


def _call(owner: Owner, target: Target, action: Action, request: httpx.Request) -> Call:
    name = uuid.uuid4().hex
    return Call(
        owner=owner,
        action=action,
        outcome=Outcome.SENDING,
        target_id=target.id,
        account=target.account,
        cooldown=0,
        url=str(request.url.copy_with(query=None)),
        request_sha256=hashlib.sha256(request.read()).hexdigest(),
        request_bytes=len(request.content),
        reply_blob=f"calls/{name[:2]}/{name}",
    )


@patiently
def _keep(store: Store, call: Call, reply: Reply) -> None:
    store.blobs.write(call.reply_blob, io.BytesIO(reply.to_bytes()))


_end = patiently(outcomes.end)
