"""Finds the campaign that a local command is about, or starts it, and drives it until it stops."""

import hashlib
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from filelock import FileLock
from sqlalchemy import select

from redloop.cli.local.choosing import SurrogateChoice, choose_surrogates
from redloop.cli.local.connecting import Connection
from redloop.errors import BadInput, Conflict
from redloop.resources import campaigns, datasets, targets, views
from redloop.resources.retraining import answers_as_before
from redloop.rounds.scheduler import Scheduler
from redloop.schemas.campaigns import CampaignOptions, CampaignView, NewCampaign, Spending
from redloop.schemas.runs import RunSpec
from redloop.schemas.states import CampaignState
from redloop.store import Store
from redloop.store.tables import Campaign
from redloop_models.images import ImageSet

_LOOK_SECONDS = 0.2


def surrogates_for(spec: RunSpec, images: ImageSet, connection: Connection) -> list[SurrogateChoice]:
    if spec.strategy == "white-box":
        if spec.surrogates:
            raise BadInput("--strategy white-box works on the target itself, and takes no --surrogate")
        return [connection.white_box(np.asarray(images[0])[None])]
    return choose_surrogates(spec.surrogates, Counter(images.shapes).most_common(1)[0][0])


def find_or_create(
    store: Store,
    spec: RunSpec,
    images: ImageSet,
    members: list[SurrogateChoice],
    connection: Connection,
    *,
    starts: campaigns.Starts | None = None,
    starts_digest: str = "",
) -> int:
    with FileLock(store.settings.home / "run.lock"):
        dataset = datasets.find_or_add(store, spec.images.absolute().name or "images", images)
        target = targets.find_or_register(store, connection.target, transient=connection.transient)
        options = spec.model_dump(include={*CampaignOptions.model_fields, *Spending.model_fields})
        options["eight_bit"] = connection.eight_bit or spec.eight_bit
        wanted = NewCampaign(**options, name=spec.name, dataset_id=dataset.id, target_id=target.id)

        identifying = {"name", *CampaignOptions.model_fields} - CampaignOptions.adjustable()
        essence = spec.model_dump_json(include=identifying, exclude_defaults=True)
        identity = f"{dataset.digest} {connection.identity} {essence} {[each.identity for each in members]}"
        fingerprint = hashlib.sha256(f"{identity}{starts_digest}".encode()).hexdigest()
        with store.read() as session:
            known = session.scalar(select(Campaign).filter_by(fingerprint=fingerprint))
        if known is not None and connection.model and not answers_as_before(store, known.id, connection.model):
            campaigns.retire(store, known.id)
        elif known is not None:
            for member, surrogate_id in zip(members, known.surrogate_ids, strict=True):
                member.take_up(store, surrogate_id)
            campaigns.take_up(store, known.id, wanted)
            return known.id
        wanted.surrogate_ids = [member.register(store) for member in members]
        return campaigns.create(store, wanted, fingerprint=fingerprint, starts=starts)


def drive(store: Store, campaign_id: int, show: Callable[[CampaignView], object]) -> bool:
    """Until the campaign stops, with a worker that the caller keeps. True if the user stopped it."""
    with Scheduler(store, only_campaign=campaign_id).running():
        try:
            while True:
                show(campaign := view(store, campaign_id))
                if campaign.state != CampaignState.RUNNING:
                    return False
                time.sleep(_LOOK_SECONDS)
        except KeyboardInterrupt:
            return True
        finally:
            with suppress(Conflict):  # or a server on this home would go on spending queries
                if view(store, campaign_id).state == CampaignState.RUNNING:
                    campaigns.pause(store, campaign_id)


def view(store: Store, campaign_id: int) -> CampaignView:
    with store.snapshot() as session:
        return views.campaign_view(session, campaign_id)
