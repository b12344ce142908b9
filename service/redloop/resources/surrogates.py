"""The surrogates that campaigns may use: a timm model by name, or a file from `redloop surrogate train`."""

import re
from typing import BinaryIO

from sqlalchemy import select
from sqlalchemy.orm import Session

from redloop.errors import BadInput, Conflict, one_line
from redloop.store import Store, find
from redloop.store.blobs import new_folder
from redloop.store.tables import Campaign, Job, Surrogate

# No colon and no second slash: timm would take either as a place to load from.
TIMM_NAME = r"^timm/[a-z0-9_]+(\.[a-z0-9_.-]+)?$"


def add(store: Store, name: str, weights: BinaryIO | None = None, *, check: bool = True) -> int:
    """With no weights, `name` is a timm model's. With `check`, a worker loads it before any campaign may."""
    if weights is None and not re.fullmatch(TIMM_NAME, name):
        raise BadInput(f"{one_line(name, 100)!r} is not a timm model's name, such as timm/resnet50.a1_in1k")
    blob = None if weights is None else store.blobs.put(new_folder("surrogates"), weights)
    with store.write() as session:
        surrogate = Surrogate(name=name, timm_name=None if blob else name, weights_blob=blob)
        session.add(surrogate)
        session.flush()
        if check:
            session.add(Job(kind="load-surrogate", payload={}, surrogate_id=surrogate.id))
    return surrogate.id


def campaigns_with_local(session: Session) -> list[int]:
    """Those with a surrogate that is a path on the user's machine. Only their own command's worker opens it."""
    local = set(session.scalars(select(Surrogate.id).where(Surrogate.source.is_not(None))))
    campaigns = session.execute(select(Campaign.id, Campaign.surrogate_ids)).all() if local else []
    return [campaign_id for campaign_id, used in campaigns if local.intersection(used)]


def delete(store: Store, surrogate_id: int) -> None:
    with store.write() as session:
        surrogate = find(session, Surrogate, surrogate_id, lock=True)
        for campaign_id, used in session.execute(select(Campaign.id, Campaign.surrogate_ids)):
            if surrogate_id in used:
                raise Conflict(f"campaign {campaign_id} uses this surrogate; delete it first")
        session.delete(surrogate)
    if surrogate.weights_blob:
        store.blobs.delete(surrogate.weights_blob.rpartition("/")[0])
