"""Finds the campaign that a local command is about, or starts it, and drives it until it stops."""

import hashlib
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from filelock import FileLock
from sqlalchemy import select
from sqlalchemy.orm import joinedload

from redloop.cli.flags import Flags
from redloop.cli.local.choosing import SurrogateChoice, choose_surrogates
from redloop.cli.local.connecting import Connection
from redloop.cli.local.waiting import when_the_gate_opens
from redloop.errors import BadInput, Conflict
from redloop.reports import replays
from redloop.reports.archive import ARCHIVE, Archive
from redloop.reports.files import set_verdict_aside
from redloop.resources import campaigns, datasets, targets, verdicts, views, webhooks
from redloop.resources.retraining import answers_as_before, ask_through_gate
from redloop.rounds.scheduler import Scheduler
from redloop.schemas.campaigns import CampaignOptions, CampaignView, Cost, NewCampaign, Spending
from redloop.schemas.runs import RunSpec
from redloop.schemas.states import CampaignState
from redloop.schemas.verdicts import VerdictOptions
from redloop.store import Store, find
from redloop.store.events import COMMAND_LINE
from redloop.store.tables import Campaign, Dataset, Target
from redloop_models.core.outputs import Answers, OutputSpace
from redloop_models.core.pictures import Picture, to_levels
from redloop_models.core.target_types import RelativeCriterion
from redloop_models.images import ImageSet
from redloop_models.images.image_set import Selection, SpooledImages

_LOOK_SECONDS = 0.2


def surrogates_for(
    spec: RunSpec, images: ImageSet, connection: Connection, *, here: bool = False
) -> list[SurrogateChoice]:
    if spec.surrogates and not spec.attack.takes_surrogates:
        raise BadInput(f"the search {spec.threat_model.phrase} takes no --surrogate")
    if spec.attack.white_box:
        if spec.surrogates:
            raise BadInput("--strategy white-box works on the target itself, and takes no --surrogate")
        return [connection.white_box(np.asarray(images[0])[None])]
    return choose_surrogates(spec.surrogates, Counter(images.shapes).most_common(1)[0][0], here=here)


def replay_target(saved: Archive, given: Flags) -> Flags:
    """Return the target's settings for a replay, which submits nothing, and reads the saved type of answer."""
    criterion = saved.manifest.options.criterion
    return (
        {"submit": False}
        | ({"output": criterion.target_type} if isinstance(criterion, RelativeCriterion) else {})
        | given
    )


def replay_spec(saved: Archive, results: Path, connection: Connection, given: Flags) -> RunSpec:
    options = replays.replay_options(
        saved.manifest, eight_bit_target=connection.eight_bit or connection.target.eight_bit
    )
    named = {"images": results, "start_from": results, "name": f"Replay of {saved.manifest.name}"[:200]}
    return RunSpec.model_validate(options | named | given)


def saved_images(saved: Archive) -> ImageSet:
    manifest = saved.manifest
    originals = map(saved.as_read, range(count := len(manifest.findings)))
    return ImageSet(
        pixels=SpooledImages(map(to_levels, originals), count) if manifest.from_pictures else np.stack([*originals]),
        **{name: value for name, value in manifest.catalogue if name != "shapes"},
        selection=Selection(**manifest.details.model_dump(exclude={"classes", "objects"})),
        from_pictures=manifest.from_pictures,
        notes=manifest.notes,
    )


def clear_out(spec: RunSpec) -> None:
    """However the run ends, its folder must not show an older verdict."""
    if spec.start_from and spec.start_from.resolve() in (spec.out.resolve(), spec.out.resolve() / ARCHIVE):
        raise BadInput(f"the new results would overwrite the saved examples in {spec.out}; choose another --out")
    set_verdict_aside(spec.out)


def find_or_create(
    store: Store, spec: RunSpec, images: ImageSet, members: list[SurrogateChoice], connection: Connection
) -> int:
    if not spec.attack.searches and spec.start_from is None:
        raise BadInput("a replay needs saved examples: use `redloop replay RESULTS`")
    with closing(Archive.at(spec.start_from)) if spec.start_from else nullcontext() as saved:
        starts = replays.starts_from(saved, images.__getitem__, len(images)) if saved else None
        with FileLock(store.settings.home / "run.lock"):
            dataset = datasets.find_or_add(store, spec.images.absolute().name or "images", images)
            target = targets.find_or_register(store, connection.target, transient=connection.transient)
            options = spec.model_dump(include={*CampaignOptions.model_fields, *Spending.model_fields})
            options["eight_bit"] = connection.eight_bit or spec.eight_bit
            wanted = NewCampaign(**options, name=spec.name, dataset_id=dataset.id, target_id=target.id)
        fingerprint = _fingerprint(spec, dataset, members, connection, saved)
        if (known := _known(store, fingerprint)) and _is_of_another_model(store, known, wanted, target, connection):
            campaigns.retire(store, known.id)
        with FileLock(store.settings.home / "run.lock"):
            if (campaign_id := _taken_up(store, fingerprint, wanted, members)) is None:
                wanted.surrogate_ids = [member.register(store) for member in members]
                campaign_id = campaigns.create(store, wanted, fingerprint=fingerprint, starts=starts)
    if saved:
        replays.note_conversion(store, campaign_id, saved.manifest)
    webhooks.set_address(store, campaign_id, spec.webhook)
    return campaign_id


def _fingerprint(
    spec: RunSpec, dataset: Dataset, members: list[SurrogateChoice], connection: Connection, saved: Archive | None
) -> str | None:
    """None for a replay, which is never taken for an earlier one."""
    if not spec.attack.searches:
        return None
    identifying = {"name", *CampaignOptions.model_fields} - CampaignOptions.adjustable()
    essence = spec.model_dump_json(include=identifying, exclude_defaults=True)
    identity = f"{dataset.digest} {connection.identity} {essence} {[each.identity for each in members]}"
    return hashlib.sha256(f"{identity}{saved.version if saved else ''}".encode()).hexdigest()


def _known(store: Store, fingerprint: str | None) -> Campaign | None:
    with store.read() as session:
        known = select(Campaign).filter_by(fingerprint=fingerprint).options(joinedload(Campaign.target))
        return session.scalar(known) if fingerprint else None


def _is_of_another_model(
    store: Store, known: Campaign, wanted: NewCampaign, target: Target, connection: Connection
) -> bool:
    """A verdict needs a model that has just been heard from. A campaign that goes on with scores asks for itself."""
    goes_on = replace(known.allowance, rounds=wanted.most_rounds, budget=wanted.budget).left > 0
    if known.consistency.changed and not goes_on:
        return True
    if model := connection.model:

        def ask_here(pictures: Sequence[Picture], ids: Sequence[int], space: OutputSpace) -> Answers:
            return model(np.stack([each.pixels for each in pictures]), space)

        try:
            return not answers_as_before(store, known.id, ask_here, free=True)
        except BadInput:
            return True
    asks_itself = goes_on and not (known.exhausted or known.consistency.labels_only)
    if not (known.consistency.changed or (wanted.radii and known.answered and not asks_itself)):
        return False
    ask = ask_through_gate(store, target)
    return not answers_as_before(store, known.id, lambda *given: when_the_gate_opens(lambda: ask(*given)), free=False)


def _taken_up(store: Store, fingerprint: str | None, wanted: NewCampaign, members: list[SurrogateChoice]) -> int | None:
    if (known := _known(store, fingerprint)) is None:
        return None
    for member, surrogate_id in zip(members, known.surrogate_ids, strict=True):
        member.take_up(store, surrogate_id)
    question = wanted.model_dump(include=set(VerdictOptions.model_fields))
    verdicts.change_question(store, known.id, question, by=COMMAND_LINE)
    campaigns.take_up(store, known.id, wanted)
    return known.id


def outlook(store: Store, campaign_id: int) -> tuple[Cost | None, int]:
    """What it may still spend, if anything, and how many answers it has so far."""
    with store.read() as session:
        campaign = find(session, Campaign, campaign_id)
        return views.cost(session, campaign) if campaign.can_ask else None, campaign.answered


def drive(store: Store, campaign_id: int, show: Callable[[CampaignView], object]) -> bool:
    """Until the campaign stops, with a worker that the caller keeps. True if the user stopped it."""
    with Scheduler(store, only_campaign=campaign_id).running():
        try:
            while True:
                show(campaign := view(store, campaign_id, with_verdict=False))
                if campaign.state != CampaignState.RUNNING:
                    return False
                time.sleep(_LOOK_SECONDS)
        except KeyboardInterrupt:
            return True
        finally:
            with suppress(Conflict):  # or a server on this home would go on spending queries
                if view(store, campaign_id, with_verdict=False).state == CampaignState.RUNNING:
                    campaigns.pause(store, campaign_id)


def view(store: Store, campaign_id: int, *, with_verdict: bool = True) -> CampaignView:
    with store.snapshot() as session:
        return views.campaign_view(session, campaign_id, with_verdict=with_verdict)
