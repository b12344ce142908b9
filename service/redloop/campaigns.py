"""What a person can do to a campaign."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import insert
from sqlalchemy.orm import Session

from redloop.datasets import Catalogue
from redloop.errors import BadInput, Conflict
from redloop.loop import grading, rounds
from redloop.loop.labels import label_problem
from redloop.schemas.campaigns import CampaignOptions, NewCampaign, Override
from redloop.schemas.states import CampaignState, JobState, Phase
from redloop.schemas.targets import TargetSpec
from redloop.store import Store, find
from redloop.store.blobs import new_folder
from redloop.store.tables import Campaign, Dataset, Image, Surrogate, Target

MAX_IMAGES = 10_000
MAX_QUERY_VALUES = 2**24  # 111 colour images of 224 px
MAX_SUBMISSION_BYTES = 200 * 10**6
MAX_HISTORY_BYTES = 8 * 2**30


def create(store: Store, new: NewCampaign, *, fingerprint: str | None = None) -> int:
    with store.write() as session:
        dataset = find(session, Dataset, new.dataset_id, lock=True)
        target = find(session, Target, new.target_id, lock=True)
        inputs: list[Dataset | Surrogate] = [find(session, Surrogate, each, lock=True) for each in new.surrogate_ids]
        for given in (dataset, *inputs):
            if given.job is not None and given.job.state != JobState.DONE:
                raise Conflict(f"{given.name} is not ready: {given.job.error or 'a worker has yet to read it'}")
        _check_fit(dataset, target.spec, new.rounds)
        catalogue = Catalogue.model_validate(dataset.catalogue)
        labels, notes = _labels(catalogue, target.spec)
        goals = _goals(new, target.spec.class_names or catalogue.class_names, dataset.count)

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
        _check_fit(campaign.dataset, campaign.target.spec, budget)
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
        _check_fit(campaign.dataset, target.spec, budget)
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


def _check_fit(dataset: Dataset, spec: TargetSpec, budget: int) -> None:
    values, slots = math.prod(dataset.shape), min(dataset.count, spec.batch_size)
    if dataset.count > MAX_IMAGES:
        raise BadInput(f"{dataset.count:,} images are over a campaign's limit of {MAX_IMAGES:,}; split them")
    if budget < (clean := math.ceil(dataset.count / slots)):
        raise BadInput(
            f"{dataset.count} images, {slots} to a query, take {clean} rounds to ask clean; allow more rounds"
        )
    if slots * values > MAX_QUERY_VALUES:
        raise BadInput(
            f"a query of {slots} such images is over the limit of {MAX_QUERY_VALUES:,} values; "
            f"set the batch size to {max(MAX_QUERY_VALUES // values, 1)} or less, or resize the images"
        )
    if 4 * budget * slots * values > MAX_HISTORY_BYTES:
        most = MAX_HISTORY_BYTES // (4 * slots * values)
        raise BadInput(f"a worker holds every query in memory, 8 GB at most, which allows {most} rounds of this size")
    if spec.submits and 4 * dataset.count * values > MAX_SUBMISSION_BYTES:
        raise BadInput("a submission of these images would be over the protocol's 200 MB; use fewer, or do not submit")
    for name, given in (("mean", spec.mean), ("std", spec.std)):
        if given and len(given) not in (1, dataset.shape[0]):
            raise BadInput(
                f"the target's {name} has {len(given)} values, but the images have {dataset.shape[0]} channels"
            )


def _labels(catalogue: Catalogue, spec: TargetSpec) -> tuple[list[int | None], list[str]]:
    if catalogue.labels is None:
        return [None] * len(catalogue.ids), ["There are no labels, so the target's clean predictions stand for them."]
    if catalogue.class_names is None:
        if spec.class_count and max(catalogue.labels) >= spec.class_count:
            raise BadInput(f"there is a label {max(catalogue.labels)}, but the target has {spec.class_count} classes")
        return [*catalogue.labels], []
    if spec.class_names is None:
        return [*catalogue.labels], ["The target has no class_names, so the classes are numbered alphabetically."]
    numbers = [_class_number(name, spec.class_names) for name in catalogue.class_names]
    return [numbers[label] for label in catalogue.labels], []


def _goals(new: NewCampaign, class_names: list[str] | None, count: int) -> list[int | None]:
    if isinstance(new.goal, list):
        if len(new.goal) != count:
            raise BadInput(f"there are {len(new.goal)} goals for {count} images; give one, or one for each")
        return [*new.goal]
    return [_class_number(new.goal, class_names or []) if isinstance(new.goal, str) else new.goal] * count


def _class_number(name: str, class_names: list[str]) -> int:
    if name in class_names:
        return class_names.index(name)
    alike = [index for index, known in enumerate(class_names) if known.casefold() == name.casefold()]
    if len(alike) != 1:
        raise BadInput(f"the class {name!r} is not among the target's class_names")
    return alike[0]
