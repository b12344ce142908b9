"""The targets that users have named."""

import httpx
from pydantic import SecretStr
from sqlalchemy import select

from redloop.errors import Conflict
from redloop.schemas.targets import NewTarget, TargetChange, TargetSpec
from redloop.store import Store, find
from redloop.store.tables import Campaign, Target


def register(store: Store, new: NewTarget, *, transient: bool = False) -> Target:
    target = _row(store, new, transient)
    with store.write() as session:
        session.add(target)
    return target


def find_or_register(store: Store, new: NewTarget, *, transient: bool = False) -> Target:
    wanted = _row(store, new, transient)
    with store.read() as session:
        for target in session.scalars(select(Target).filter_by(account=wanted.account, transient=transient)):
            if target.spec == wanted.spec:
                return target
    return register(store, new, transient=transient)


def change(store: Store, target_id: int, wanted: TargetChange) -> Target:
    vault = store.vault
    with store.write() as session:
        target = find(session, Target, target_id, lock=True)
        target.name = wanted.name or target.name
        limits = wanted.model_dump(include={"query_every", "submit_every"}, exclude_none=True)
        target.spec = target.spec.model_copy(update=limits)
        if wanted.key is not None:
            target.sealed_key = vault.seal(wanted.key.get_secret_value())
            target.account = _account(store, target.spec, wanted.key)
        return target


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
    return None if target.sealed_key is None else store.vault.unseal(target.sealed_key)


def _row(store: Store, new: NewTarget, transient: bool) -> Target:
    spec = TargetSpec(**new.model_dump(exclude={"name", "key"}))
    sealed = store.vault.seal(new.key.get_secret_value()) if new.key else None
    account = _account(store, spec, new.key)
    return Target(name=new.name, spec=spec, sealed_key=sealed, account=account, transient=transient)


def _account(store: Store, spec: TargetSpec, key: SecretStr | None) -> str:
    """Limits belong to a server and a key, however often and however spelt they are registered."""
    url = httpx.URL(spec.url)
    host = "127.0.0.1" if url.host in ("localhost", "::1") else url.host.rstrip(".")
    return store.vault.fingerprint(f"{host} {url.port} {key.get_secret_value() if key else ''}")
