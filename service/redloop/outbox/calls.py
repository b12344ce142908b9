"""Every remote call: written down, sent at most once, and its reply stored before anything reads it."""

import hashlib
import io
import logging
import time
import uuid
from dataclasses import dataclass, field

import httpx
from sqlalchemy.orm import Session
from tenacity import before_sleep_log, retry, stop_after_delay, wait_exponential

from redloop.outbox import gate
from redloop.outbox.transport import Reply, send
from redloop.schemas.states import Action
from redloop.store import Store
from redloop.store.clock import time_now
from redloop.store.tables import Call, Target

log = logging.getLogger(__name__)

_SLOWEST_UPLOAD = 2**20  # bytes a second


@dataclass(frozen=True)
class Outgoing:
    """A call that has passed the gate. Only the process that made it can send it, so nobody sends it again."""

    call: Call
    request: httpx.Request = field(repr=False)
    key: str | None = field(repr=False)
    deadline: float


def cooldown_of(target: Target, action: Action) -> float:
    return target.spec.query_every if action == Action.QUERY else target.spec.submit_every


def begin(
    session: Session, target: Target, action: Action, request: httpx.Request, key: str | None, folder: str
) -> Outgoing | None:
    """None if the gate is shut."""
    cooldown = cooldown_of(target, action)
    if not gate.acquire(session, target.account, action, cooldown):
        return None
    timeout = target.spec.timeout + len(request.content) / _SLOWEST_UPLOAD
    # Our own deadline starts first, so it has passed by the time that anybody else sees the stored one pass.
    deadline, sent_at = time.monotonic() + timeout, time_now(session)
    call = Call(
        action=action,
        target_id=target.id,
        account=target.account,
        cooldown=cooldown,
        url=str(request.url),
        request_sha256=hashlib.sha256(request.content).hexdigest(),
        request_bytes=len(request.content),
        reply_blob=f"{folder}/replies/{uuid.uuid4().hex}",
        sent_at=sent_at,
        deadline=sent_at + timeout,
    )
    session.add(call)
    return Outgoing(call, request, key, deadline)


def deliver(store: Store, outgoing: Outgoing) -> None:
    """Send, and keep the reply where any replica will find it. The database may be down meanwhile."""
    _keep(store, outgoing.call.reply_blob, send(outgoing.request, outgoing.key, deadline=outgoing.deadline))


def stored_reply(store: Store, call: Call) -> Reply | None:
    try:
        return Reply.from_bytes(store.blobs.get(call.reply_blob))
    except FileNotFoundError:
        return None


patiently = retry(
    wait=wait_exponential(0.1, max=5),
    stop=stop_after_delay(86400),
    before_sleep=before_sleep_log(log, logging.WARNING),
    reraise=True,
)


@patiently
def _keep(store: Store, name: str, reply: Reply) -> None:
    store.blobs.write(name, io.BytesIO(reply.to_bytes()))
