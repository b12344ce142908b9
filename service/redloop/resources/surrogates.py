"""The surrogates that campaigns may use: a published model by name, or a file from `redloop surrogate train`.

A local command can also use code or a folder. Such a row has a `source`, which no request can set or have opened.
"""

import re
from collections.abc import Collection
from typing import BinaryIO

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from redloop.errors import BadInput, Conflict, one_line
from redloop.store import Store, events, find
from redloop.store.blobs import new_folder
from redloop.store.tables import Campaign, Job, Surrogate

# No colon and no second slash: timm would take either as a place to load from.
TIMM_NAME = r"^timm/[a-z0-9_]+(\.[a-z0-9_.-]+)?$"
HUB_NAME = r"^(?!timm/)[A-Za-z0-9][A-Za-z0-9_-]*/[A-Za-z0-9][A-Za-z0-9_.-]*$"


def add(store: Store, name: str, weights: BinaryIO | None = None, *, check: bool = True, by: str | None = None) -> int:
    """With no weights, `name` is a published model's. With `check`, a worker loads it before any campaign may."""
    is_timm = weights is None and re.fullmatch(TIMM_NAME, name)
    if weights is None and not (is_timm or re.fullmatch(HUB_NAME, name)):
        raise BadInput(
            f"{one_line(name, 100)!r} is not a timm model's name, such as timm/resnet50.a1_in1k, "
            "or a Hugging Face model's, such as microsoft/resnet-50"
        )
    blob = None if weights is None else store.blobs.put(new_folder("surrogates"), weights)
    with store.write() as session:
        surrogate = Surrogate(name=name, timm_name=name if is_timm else None, weights_blob=blob)
        session.add(surrogate)
        session.flush()
        if check:
            session.add(Job(kind="load-surrogate", payload={}, surrogate_id=surrogate.id))
        if by is not None:
            events.record(session, by, f"Added the surrogate {name}")
    return surrogate.id


def add_local(store: Store, name: str, source: str) -> int:
    with store.write() as session:
        session.add(surrogate := Surrogate(name=name, source=source))
    return surrogate.id


def relocate(store: Store, surrogate_id: int, source: str) -> None:
    with store.write() as session:
        session.execute(update(Surrogate).filter_by(id=surrogate_id).values(source=source))


def refuse_local(session: Session, surrogate_ids: Collection[int]) -> None:
    """For a request that would start or resume a campaign with these."""
    local = select(Surrogate.name).where(Surrogate.id.in_(surrogate_ids), Surrogate.source.is_not(None))
    if (name := session.scalar(local.limit(1))) is not None:
        raise Conflict(f"a server opens no code and no path, so only `redloop run` can use the surrogate {name}")


def campaigns_with_local(session: Session) -> list[int]:
    """Those with a surrogate that is a path on the user's machine. Only their own command's worker opens it."""
    local = set(session.scalars(select(Surrogate.id).where(Surrogate.source.is_not(None))))
    campaigns = session.execute(select(Campaign.id, Campaign.surrogate_ids)).all() if local else []
    return [campaign_id for campaign_id, used in campaigns if local.intersection(used)]


def delete(store: Store, surrogate_id: int, *, by: str | None = None) -> None:
    with store.write() as session:
        surrogate = find(session, Surrogate, surrogate_id, lock=True)
        for campaign_id, used in session.execute(select(Campaign.id, Campaign.surrogate_ids)):
            if surrogate_id in used:
                raise Conflict(f"campaign {campaign_id} uses this surrogate; delete it first")
        session.delete(surrogate)
        if by is not None:
            events.record(session, by, f"Deleted the surrogate {surrogate.name}")
    if surrogate.weights_blob:
        store.blobs.delete(surrogate.weights_blob.rpartition("/")[0])
