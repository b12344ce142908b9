"""The targets that users have named."""

import time
from contextlib import closing
from functools import partial
from typing import Any

from pydantic import ValidationError
from sqlalchemy import select
from sqlalchemy.orm import Session

from redloop.errors import BadInput, Conflict, as_bad_input
from redloop.figures import listed
from redloop.outbox import gate
from redloop.outbox.channel import Channel
from redloop.outbox.servers import server_name
from redloop.outbox.side_calls import SideCalls
from redloop.protocols import BadReply, excerpt
from redloop.protocols.documents import parse_document
from redloop.schemas.fields import explain, http_url
from redloop.schemas.secrets import Secrets
from redloop.schemas.states import Outcome
from redloop.schemas.targets import LEARNT, NewTarget, TargetChange, TargetSpec, TargetView
from redloop.store import Store, events, find
from redloop.store.events import COMMAND_LINE
from redloop.store.tables import Call, Campaign, Target

_ADDRESSES = ("url", "token_url")


def register(store: Store, new: NewTarget, *, transient: bool = False, by: str = COMMAND_LINE) -> Target:
    target = Target(name=new.name, account=server_name(new.url), transient=transient)
    target.spec, packed = _parted(new, Secrets())
    target.sealed_key = packed and store.vault.seal(packed)
    with store.write() as session:
        session.add(target)
        session.flush()
        if not transient:
            events.record(session, by, f"Registered the target {target.name}", target_id=target.id)
    return target


def find_or_register(store: Store, new: NewTarget, *, transient: bool = False) -> Target:
    spec, packed = _parted(new, Secrets())
    with store.read() as session:
        for target in session.scalars(select(Target).filter_by(name=new.name, transient=transient)):
            learnt = {name: getattr(target.spec, name) for name in LEARNT if getattr(spec, name) is None}
            if dict(target.spec) == dict(spec) | learnt and key_of(store, target) == packed:
                return target
    return register(store, new, transient=transient)


def view(store: Store, target_id: int, *, for_admin: bool) -> TargetView:
    with store.read() as session:
        target = find(session, Target, target_id)
        status = gate.status(session, target)
    # The vault may hold only hidden values. Without those, there is no need to open it.
    has_key = Secrets.unpack(key_of(store, target)).key if target.spec.hidden_values() else target.sealed_key
    spec = target.spec if for_admin else target.spec.for_viewers()
    return TargetView(
        id=target.id, name=target.name, spec=spec, has_key=bool(has_key), gate=status, created_at=target.created_at
    )


def change(store: Store, target_id: int, wanted: TargetChange, *, by: str = COMMAND_LINE) -> Target:
    vault = store.vault
    with store.write() as session:
        target = find(session, Target, target_id, lock=True)
        old = target.spec
        # A new key must be able to replace one that the vault can no longer open.
        replaces_all = wanted.key and not old.hidden_values()
        stored = Secrets() if replaces_all else Secrets.unpack(key_of(store, target))
        kept_key = None if wanted.key or wanted.forget_key else stored.key
        try:
            new = NewTarget(**wanted.applied_to(old), name=wanted.name or target.name, key=wanted.key or kept_key)
        except ValidationError as error:
            raise BadInput(explain(error.errors())) from error
        if moved := _moved(old, new):
            _require_secrets_again(moved, new, keeps_key=kept_key is not None)
        _require_secrets_in_place(old, new)
        _require_same_pictures(session, target, new)

        spec, packed = _parted(new, stored)
        changed = [name for name, value in spec if value != getattr(old, name) and name not in LEARNT]
        changed += ["name"] * (new.name != target.name) + ["key"] * bool(wanted.key or wanted.forget_key)
        target.name, target.spec, target.sealed_key = new.name, spec, packed and vault.seal(packed)
        if server_name(spec.url) != server_name(old.url):
            target.account = server_name(spec.url)
        elif spec.is_looser_than(old):
            gate.correct(session, target, by)
        if changed:
            events.record(session, by, f"Changed {', '.join(changed)} of {target.name}", target_id=target.id)
        return target


def reopen(store: Store, target_id: int, *, by: str = COMMAND_LINE) -> None:
    with store.write() as session:
        gate.correct(session, find(session, Target, target_id, lock=True), by)


def on_server(store: Store, url: str) -> list[Target]:
    with store.read() as session:
        targets = session.scalars(select(Target).order_by(Target.id))
        return [target for target in targets if server_name(target.spec.url) == server_name(url)]


def _require_same_pictures(session: Session, target: Target, new: TargetSpec) -> None:
    """A campaign's examples are the exact bytes that were sent, so it cannot go on in another format."""
    for campaign in session.scalars(select(Campaign).filter_by(target_id=target.id)):
        answers = select(Call.id).filter_by(campaign_id=campaign.id, outcome=Outcome.ANSWERED).limit(1)
        rounds_pixels = new.eight_bit and not campaign.options.eight_bit
        if rounds_pixels or (new.jpeg_quality != target.spec.jpeg_quality and session.scalar(answers)):
            raise Conflict(
                f"campaign {campaign.id} needs the format and dtype as they are; delete it, or register a new target"
            )


def _require_secrets_in_place(old: TargetSpec, new: TargetSpec) -> None:
    """Or a proxy's password or a private key could be read by making a header of it."""
    if strays := new.hidden_values() - old.hidden_values():
        raise BadInput(f"{min(strays)[1]}: it has a placeholder that is not its own; give the value itself")


def _moved(old: TargetSpec, new: TargetSpec) -> str | None:
    """The setting, if any, that would take secrets somewhere else, or let somebody else read them."""
    before, after = _destinations(old), _destinations(new)
    return next((name for name in before if before[name] != after[name]), None)


def _destinations(spec: TargetSpec) -> dict[str, object]:
    """Of an address only the origin counts, since every path of it is in the same hands."""
    urls = {name: http_url(text) if (text := getattr(spec, name)) else None for name in _ADDRESSES}
    origins = {name: url and (url.scheme, url.host, url.port) for name, url in urls.items()}
    return {**origins, "proxy": spec.proxy, "ca_cert": spec.ca_cert}


def _require_secrets_again(moved: str, new: TargetSpec, *, keeps_key: bool) -> None:
    """One refusal names all that is needed."""
    settings = sorted({name for _, name in new.hidden_values()})
    needs = ["the key again"] * keeps_key + [f"the hidden values in {listed(settings)} again"] * bool(settings)
    if needs:
        first = "key" if keeps_key else settings[0]
        raise BadInput(f"{first}: a new {moved} needs {', and '.join(needs)}, so that no stored secret goes elsewhere")


def discover(store: Store, target_id: int, *, again: bool = False) -> None:
    """Stores what a model server or a Gradio app says of itself. Raises BadInput if the settings do not fit it."""
    with store.read() as session:
        target = find(session, Target, target_id)
    spec = target.spec
    if not spec.wire.discovers or (spec.metadata and not again):
        return
    with closing(Channel(spec, key_of(store, target), SideCalls(store, target))) as channel, as_bad_input():
        told = spec.wire.discover(spec, partial(_fetch, channel))
    time.sleep(gate.metadata_spacing(spec))  # a query is likely to follow
    with store.write() as session:
        target = find(session, Target, target_id, lock=True)
        if target.spec == spec:
            target.spec = spec.model_copy(update=told)


def _fetch(channel: Channel, url: str) -> Any:
    reply = channel.get(url)
    if reply.status is None:
        raise BadInput(f"the model's metadata could not be read from {url}: {reply.error}")
    if reply.status == 401 or reply.throttling or reply.status > 501:
        raise BadInput(f"the model's metadata could not be read from {url}: HTTP {reply.status} {excerpt(reply.body)}")
    try:
        return parse_document(reply.body) if reply.status == 200 else None  # a gateway may pass on only the queries
    except BadReply:
        return None


def delete(store: Store, target_id: int, *, by: str = COMMAND_LINE) -> None:
    with store.write() as session:
        target = find(session, Target, target_id, lock=True)
        if user := session.scalar(select(Campaign.id).filter_by(target_id=target_id).limit(1)):
            raise Conflict(f"campaign {user} uses this target; delete it first")
        events.record(session, by, f"Deleted the target {target.name}")
        session.delete(target)


def refuse_transient(store: Store, target_id: int) -> None:
    with store.read() as session:
        if find(session, Target, target_id).transient:
            raise Conflict("that target is a local model, which only the command that loaded it can reach")


def key_of(store: Store, target: Target) -> str | None:
    """For a `Channel`: the key, packed with any values that were hidden from the stored settings."""
    return None if target.sealed_key is None else store.vault.unseal(target.sealed_key)


def _parted(new: NewTarget, stored: Secrets) -> tuple[TargetSpec, str | None]:
    """What anybody may see, and what goes in the vault."""
    with as_bad_input():
        spec, secrets = new.without_secrets(Secrets(new.key.get_secret_value() if new.key else None, stored.hidden))
    return spec, secrets.pack()
