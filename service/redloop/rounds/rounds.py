"""A round before its query: opened for a worker, offered by one, or thrown away."""

from collections.abc import Sequence

from pydantic import BaseModel
from sqlalchemy import insert, select
from sqlalchemy.orm import Session

from redloop.queue import jobs
from redloop.schemas.states import Phase, RoundState
from redloop.store.clock import now
from redloop.store.tables import Campaign, Image, ImageRound, Job, Round


class Offer(BaseModel):
    """What a worker says of the candidates that it has stored."""

    positions: list[int]  # for each slot, whose candidate it holds
    l2: list[float]  # for each slot
    phases: list[Phase]  # for each image, as are the rest
    epsilons: list[float | None]
    kappas: list[float | None]


def newest(session: Session, campaign: Campaign) -> Round | None:
    return session.scalar(select(Round).filter_by(campaign_id=campaign.id, number=campaign.newest_round))


def images_of(session: Session, campaign_id: int) -> Sequence[Image]:
    return session.scalars(select(Image).filter_by(campaign_id=campaign_id).order_by(Image.position)).all()


def open_next(session: Session, campaign: Campaign) -> None:
    campaign.newest_round += 1
    opened = Round(campaign_id=campaign.id, number=campaign.newest_round)
    session.add(opened)
    session.flush()
    session.add(Job(kind="plan", payload={"round": opened.number}, campaign_id=campaign.id, round_id=opened.id))


def discard_unsent(session: Session, campaign: Campaign) -> None:
    """Have the next query crafted afresh. It has cost nothing yet."""
    current = newest(session, campaign)
    if current is not None and current.state in (RoundState.CRAFTING, RoundState.READY):
        jobs.cancel(session, Job.round_id == current.id)
        session.delete(current)
        campaign.newest_round -= 1
        session.flush()


def make_ready(current: Round, offer: Offer, candidates_blob: str) -> None:
    current.state, current.ready_at = RoundState.READY, now()
    current.plan, current.candidates_blob = offer.model_dump(mode="json"), candidates_blob


def open_image_rows(session: Session, current: Round, images: Sequence[Image]) -> None:
    """Write down what a spent round tried for each image; grading adds the replies."""
    offer = Offer.model_validate(current.plan)
    rows = []
    for image, phase, epsilon, kappa in zip(images, offer.phases, offer.epsilons, offer.kappas, strict=True):
        image.phase = image.override.phase or phase
        if image.phase != Phase.LOCKED:
            image.epsilon, image.kappa = epsilon, kappa
        state = {"phase": image.phase, "epsilon": image.epsilon, "kappa": image.kappa, "best_l2": image.l2}
        rows.append({"campaign_id": current.campaign_id, "position": image.position, "round": current.number} | state)
    session.execute(insert(ImageRound), rows)


def wire_ids(positions: Sequence[int], image_ids: Sequence[int]) -> list[int]:
    """Replies are matched by id, so an image's second slot goes under the id of an image that has none."""
    unused = iter(sorted(set(range(len(image_ids))) - set(positions)))
    seen, ids = set(), []
    for position in positions:
        ids.append(image_ids[next(unused) if position in seen else position])
        seen.add(position)
    return ids
