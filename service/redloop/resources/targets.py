"""The targets that users have named."""

import time
from contextlib import closing
from functools import partial
from typing import Any

import httpx
from pydantic import ValidationError
from sqlalchemy import select

from redloop.errors import BadInput, Conflict, as_bad_input
from redloop.outbox.channel import Channel
from redloop.protocols import BadReply, excerpt
from redloop.protocols.documents import parse_document
from redloop.schemas.fields import explain
from redloop.schemas.secrets import Secrets
from redloop.schemas.targets import NewTarget, TargetChange, TargetSpec
from redloop.store import Store, find
from redloop.store.tables import Campaign, Target

_DESTINATIONS = ("url", "token_url", "proxy", "ca_cert")
_LONGEST_PAUSE = 2.0  # between the requests for a model's metadata


def register(store: Store, new: NewTarget, *, transient: bool = False) -> Target:
    target = Target(transient=transient)
    _assign(store, target, new, Secrets())
    with store.write() as session:
        session.add(target)
    return target


def find_or_register(store: Store, new: NewTarget, *, transient: bool = False) -> Target:
    wanted = Target()
    _assign(store, wanted, new, Secrets())
    with store.read() as session:
        for target in session.scalars(select(Target).filter_by(account=wanted.account, transient=transient)):
            given = target.spec.model_copy(update={"metadata": None})
            if dict(given) == dict(wanted.spec) and key_of(store, target) == key_of(store, wanted):
                return target
    return register(store, new, transient=transient)


def change(store: Store, target_id: int, wanted: TargetChange) -> Target:
    with store.write() as session:
        target = find(session, Target, target_id, lock=True)
        stored = Secrets.unpack(key_of(store, target))
        settings, kept_key = wanted.applied_to(target.spec), None if wanted.forget_key else stored.key
        try:
            new = NewTarget(**settings, name=wanted.name or target.name, key=wanted.key or kept_key)
        except ValidationError as error:
            raise BadInput(explain(error.errors())) from error
        if moved := _moved(target.spec, new):
            _require_secrets_again(moved, new, kept_key is not None and wanted.key is None)
        _assign(store, target, new, stored)
        return target


def _moved(old: TargetSpec, new: TargetSpec) -> str | None:
    """The setting, if any, that would take secrets somewhere else, or let somebody else read them."""
    return next((name for name in _DESTINATIONS if getattr(old, name) != getattr(new, name)), None)


def _require_secrets_again(moved: str, new: TargetSpec, keeps_key: bool) -> None:
    if keeps_key:
        raise BadInput(f"key: a new {moved} needs the key again, so that the stored one is sent nowhere else")
    if hidden := new.settings_with_hidden_values():
        raise BadInput(f"{hidden[0]}: a new {moved} needs its hidden values again, so that they are sent nowhere else")


def discover(store: Store, target_id: int, *, again: bool = False) -> None:
    """Reads a model server's metadata into the stored spec, once. Raises BadInput if the settings do not fit it."""
    with store.read() as session:
        target = find(session, Target, target_id)
    spec = target.spec
    if "metadata" not in spec.wire.settings() or (spec.metadata and not again):
        return
    from redloop.outbox.dispatch import recorder  # the dispatcher imports this module

    with closing(Channel(spec, key_of(store, target), recorder(store, target))) as channel, as_bad_input():
        told = spec.wire.discover(spec, partial(_fetch, channel, min(spec.spacing, _LONGEST_PAUSE)))
    with store.write() as session:
        target = find(session, Target, target_id, lock=True)
        if target.spec == spec:
            target.spec = spec.model_copy(update=told)


def _fetch(channel: Channel, pause: float, url: str) -> Any:
    reply = channel.get(url)
    time.sleep(pause)
    if reply.status is None:
        raise BadInput(f"the model's metadata could not be read from {url}: {reply.error}")
    if reply.status in (401, 429) or reply.status > 501:
        raise BadInput(f"the model's metadata could not be read from {url}: HTTP {reply.status} {excerpt(reply.body)}")
    try:
        return parse_document(reply.body) if reply.status == 200 else None  # a gateway may pass on only the queries
    except BadReply:
        return None


def delete(store: Store, target_id: int) -> None:
    with store.write() as session:
        target = find(session, Target, target_id, lock=True)
        if user := session.scalar(select(Campaign.id).filter_by(target_id=target_id).limit(1)):
            raise Conflict(f"campaign {user} uses this target; delete it first")
        session.delete(target)


def refuse_transient(store: Store, target_id: int) -> None:
    with store.read() as session:
        if find(session, Target, target_id).transient:
            raise Conflict("that target is a local model, which only the command that loaded it can reach")


def key_of(store: Store, target: Target) -> str | None:
    """For a `Channel`: the key, packed with any values that were hidden from the stored settings."""
    return None if target.sealed_key is None else store.vault.unseal(target.sealed_key)


def _assign(store: Store, target: Target, new: NewTarget, stored: Secrets) -> None:
    key = new.key.get_secret_value() if new.key else None
    with as_bad_input():
        target.spec, secrets = new.without_secrets(Secrets(key, stored.hidden))
    packed = secrets.pack()
    target.name, target.sealed_key = new.name, packed and store.vault.seal(packed)
    url = httpx.URL(new.url)
    host = "127.0.0.1" if url.host in ("localhost", "::1") else url.host.rstrip(".")
    target.account = store.vault.fingerprint(f"{host} {url.port} {key or ''}")
