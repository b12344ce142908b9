"""What a person can do to a campaign."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import insert
from sqlalchemy.orm import Session

from redloop.errors import BadInput, Conflict
from redloop.resources.datasets import Catalogue
from redloop.resources.fit import check_fit, goals_for, labels_for, require_ready
from redloop.rounds import grading, rounds
from redloop.rounds.labels import label_problem
from redloop.schemas.campaigns import CampaignOptions, NewCampaign, Override
from redloop.schemas.states import CampaignState, Phase
from redloop.store import Store, find
from redloop.store.blobs import new_folder
from redloop.store.tables import Campaign, Dataset, Image, Surrogate, Target


def create(store: Store, new: NewCampaign, *, fingerprint: str | None = None) -> int:
    with store.write() as session:
        dataset = find(session, Dataset, new.dataset_id, lock=True)
        target = find(session, Target, new.target_id, lock=True)
        require_ready(dataset)
        for surrogate_id in new.surrogate_ids:
            require_ready(find(session, Surrogate, surrogate_id, lock=True))
        check_fit(dataset, target.spec, new.rounds)
        catalogue = Catalogue.model_validate(dataset.catalogue)
        labels, notes = labels_for(catalogue, target.spec)
        goals = goals_for(new, target.spec.class_names or catalogue.class_names, dataset.count)

        options = CampaignOptions(**new.model_dump(include=set(CampaignOptions.model_fields)))
        if options.eight_bit is False and target.spec.eight_bit:
            raise BadInput(f"the target takes {target.spec.dtype} pixels, so the campaign must be an 8-bit one")
        if options.eight_bit is None:
            options.eight_bit = dataset.from_pictures or target.spec.eight_bit
        if options.eight_bit and not dataset.from_pictures:
            notes.append("Pixels are 8-bit: any original off that grid is rounded first, and measured from there.")
        campaign = Campaign(
            name=new.name or f"{dataset.name} against {target.name}"[:200],
            folder=new_folder("campaigns"),
            fingerprint=fingerprint,
            dataset=dataset,
            target=target,
            surrogate_ids=new.surrogate_ids,
            options=options,
            notes=dataset.notes + notes,
            rounds=new.rounds,
            submits=target.spec.submits,
            images=dataset.count,
            phases=dict.fromkeys(Phase, 0) | {Phase.RAM: dataset.count},
        )
        session.add(campaign)
        session.flush()
        columns = zip(catalogue.ids, catalogue.names, labels, goals, strict=True)
        rows = [
            {"position": position, "image_id": image_id, "name": name, "label": label, "goal": goal}
            for position, (image_id, name, label, goal) in enumerate(columns)
        ]
        session.execute(insert(Image).values(campaign_id=campaign.id), rows)
        return campaign.id


def pause(store: Store, campaign_id: int) -> None:
    with _changing(store, campaign_id, "paused", CampaignState.RUNNING, CampaignState.PAUSED) as (_, campaign):
        campaign.state = CampaignState.PAUSED


def resume(store: Store, campaign_id: int, *, trust_labels: bool = False) -> None:
    resumable = (CampaignState.RUNNING, CampaignState.PAUSED, CampaignState.FAILED)
    with _changing(store, campaign_id, "resumed", *resumable) as (session, campaign):
        images = rounds.images_of(session, campaign_id)
        if trust_labels:
            campaign.options = campaign.options.model_copy(update={"trust_labels": True})
        if campaign.state == CampaignState.FAILED and (problem := label_problem(campaign, images)):
            raise Conflict(problem)
        campaign.state, campaign.problem = CampaignState.RUNNING, None
        campaign.submits = campaign.target.spec.submits
        grading.total(campaign, images)


def cancel(store: Store, campaign_id: int) -> None:
    """For good. What it has found can still be exported."""
    cancellable = (CampaignState.RUNNING, CampaignState.PAUSED, CampaignState.CANCELLED)
    with _changing(store, campaign_id, "cancelled", *cancellable) as (session, campaign):
        rounds.discard_unsent(session, campaign)
        campaign.state, campaign.problem = CampaignState.CANCELLED, None


def extend(store: Store, campaign_id: int, budget: int) -> None:
    """Set the total number of queries, to anything but fewer than are spent."""
    with _changing(store, campaign_id, "extended", *_OPEN) as (session, campaign):
        if budget < campaign.queries:
            raise Conflict(f"{campaign.queries} queries are already spent, so the total cannot be {budget}")
        check_fit(campaign.dataset, campaign.target.spec, budget)
        if budget != campaign.rounds:
            campaign.rounds = budget
            _replan(session, campaign)


def take_up(store: Store, campaign_id: int, wanted: NewCampaign) -> None:
    """Go on with a campaign as `redloop run` now asks: with another budget, effort, key or limits."""
    with _changing(store, campaign_id, "continued; start another with --name", *_OPEN, CampaignState.FAILED) as (
        session,
        campaign,
    ):
        target, budget = find(session, Target, wanted.target_id), max(wanted.rounds, campaign.queries)
        check_fit(campaign.dataset, target.spec, budget)
        if (budget, wanted.effort, target.id) != (campaign.rounds, campaign.options.effort, campaign.target_id):
            campaign.rounds, campaign.target = budget, target
            campaign.options = campaign.options.model_copy(update={"effort": wanted.effort})
            _replan(session, campaign)
        if campaign.state == CampaignState.FINISHED:  # the tick finishes it again, unless a submission is owed
            campaign.state = CampaignState.RUNNING
    resume(store, campaign_id, trust_labels=wanted.trust_labels)


def override(store: Store, campaign_id: int, position: int, wanted: Override) -> None:
    with _changing(store, campaign_id, "changed", *_OPEN) as (session, campaign):
        image = find(session, Image, (campaign_id, position))
        if wanted.phase == Phase.REFINE and not image.fooled:
            raise Conflict("this image has not been fooled yet, so there is nothing to refine")
        image.override, image.phase = wanted, wanted.phase or grading.natural_phase(image)
        grading.total(campaign, rounds.images_of(session, campaign_id))
        _replan(session, campaign)


def delete(store: Store, campaign_id: int) -> None:
    """With its blobs. Its calls stay in the audit log, and its cooldown still holds."""
    with store.write() as session:
        campaign = find(session, Campaign, campaign_id, lock=True)
        session.delete(campaign)
    store.blobs.delete(campaign.folder)


_OPEN = (CampaignState.RUNNING, CampaignState.PAUSED, CampaignState.FINISHED)


@contextmanager
def _changing(store: Store, campaign_id: int, verb: str, *allowed: CampaignState) -> Iterator[tuple[Session, Campaign]]:
    with store.write() as session:
        campaign = find(session, Campaign, campaign_id, lock=True)
        if campaign.state not in allowed:
            raise Conflict(f"a {campaign.state} campaign cannot be {verb}")
        yield session, campaign


def _replan(session: Session, campaign: Campaign) -> None:
    """A person's change applies to the very next query."""
    rounds.discard_unsent(session, campaign)
    campaign.exhausted = False
    if campaign.state == CampaignState.FINISHED and campaign.queries < campaign.rounds:
        campaign.state = CampaignState.RUNNING
