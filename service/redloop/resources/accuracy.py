"""Counts a campaign's accuracy, clean and at each radius, and tells whether the count can be relied on."""

import math
from typing import Any, cast

from sqlalchemy import ColumnElement, and_, func, select
from sqlalchemy.orm import Session

from redloop.figures import count, levels, plural, radius_label
from redloop.schemas.states import CampaignState
from redloop.schemas.verdicts import Accuracy, MedianChange, RobustAccuracy
from redloop.store.tables import Campaign, Image, ObservationRow, Round
from redloop_models.core.distances import within
from redloop_models.core.observations import Purpose

_Z = 1.959964  # deviations that hold 95% of a normal distribution
_MOST_UNTRIED = 0.1  # of the images that could be attacked
_NOTABLE_FALL = 0.02  # of the score

_OWN_ANSWERS = select(ObservationRow.id).where(
    ObservationRow.campaign_id == Image.campaign_id,
    ObservationRow.position == Image.position,
    ObservationRow.arrival.is_not(None),
)


def accuracy_of(standing: int, images: int) -> Accuracy:
    """With Wilson's score interval."""
    middle = (standing + _Z**2 / 2) / (images + _Z**2)
    reach = _Z * math.sqrt(standing * (images - standing) / images + _Z**2 / 4) / (images + _Z**2)
    low, high = middle - reach if standing else 0, middle + reach if standing < images else 1
    return Accuracy(accuracy=standing / images, low=low, high=high, standing=standing)


def standing_at(session: Session, campaign: Campaign, radii: list[float]) -> list[int]:
    return [campaign.right - fallen for fallen in _counts(session, campaign, [_fallen(radius) for radius in radii])]


def robust_accuracies(session: Session, campaign: Campaign) -> list[RobustAccuracy]:
    options, shape = campaign.options, campaign.dataset.shape
    diagonal = options.distance.diagonal(math.prod(shape)) if shape or options.norm == "linf" else None
    standings, late = standing_at(session, campaign, options.radii), _fell_late(session, campaign)
    return [
        RobustAccuracy(
            **dict(accuracy_of(standing, campaign.images)),
            radius=radius,
            label=radius_label(radius, options.norm),
            levels=levels(radius / diagonal, options.norm) if diagonal else None,
            still_falling=fell and standing > 0,
        )
        for radius, standing, fell in zip(options.radii, standings, late, strict=True)
    ]


def median_change(session: Session, campaign: Campaign) -> MedianChange | None:
    if (changed := campaign.fooled - campaign.already_wrong) <= 0:
        return None

    def median(column: Any) -> float:
        own = select(column).filter_by(campaign_id=campaign.id, fooled=True, already_wrong=False).order_by(column)
        middle = session.scalars(own.offset((changed - 1) // 2).limit(2 - changed % 2)).all()
        return sum(middle) / max(len(middle), 1)

    return MedianChange(norm=median(Image.norm), levels=levels(median(Image.distance), campaign.options.norm))


def score_was_falling(session: Session, campaign: Campaign) -> bool | None:
    if campaign.state != CampaignState.FINISHED:
        return None
    if (since := _last_quarter(campaign)) is None:
        return False
    before = session.scalar(select(Round.score).filter_by(campaign_id=campaign.id, number=since))
    return (campaign.score or 0) < (1 - _NOTABLE_FALL) * (before or 0)


def shortfall(session: Session, campaign: Campaign) -> str | None:
    """Why the figures measure nothing. An image that was never attacked would otherwise pass for a robust one."""
    if campaign.state != CampaignState.FINISHED:
        is_cancelled = campaign.state == CampaignState.CANCELLED
        return "the campaign is cancelled" if is_cancelled else f"the campaign is {campaign.state} and has not finished"
    if unanswered := campaign.images - campaign.clean_answers:
        return f"{count(unanswered)} of the {plural(campaign.images, 'clean image')} got no answer"
    asked, answered = campaign.asked - campaign.images, campaign.answered - campaign.images
    if answered < asked / 2:
        return f"the target answered only {count(campaign.answered)} of {plural(campaign.asked, 'picture')}"

    exposed = and_(Image.right, ~Image.at_goal)
    if campaign.options.strategy == "replay":
        (unsent,) = _counts(session, campaign, [and_(exposed, Image.start.is_not(None), ~Image.started)])
        if unsent:
            return f"{count(unsent)} of the saved examples got no answer within the budget"
        return None
    if unsearched := [radius for radius in campaign.options.radii if not _was_searched(campaign, radius)]:
        return f"the budget was spent on other radii than {radius_label(unsearched[0], campaign.options.norm)}"
    tried = _OWN_ANSWERS.where(ObservationRow.purpose == Purpose.CANDIDATE).exists()
    targets, untried = _counts(session, campaign, [exposed, and_(exposed, ~Image.fooled, ~tried)])
    if untried > _MOST_UNTRIED * targets:
        return f"no change was tried on {count(untried)} of the {plural(targets, 'image')} that the target gets right"
    return None


def _was_searched(campaign: Campaign, radius: float) -> bool:
    """For at least a quarter of the answers that followed the clean ones."""
    searched, since = 0, campaign.images
    for until, radii in [*(campaign.earlier_radii or []), (campaign.answered, campaign.options.radii)]:
        searched, since = searched + max(until - since, 0) * (not radii or radius in radii), max(until, since)
    return 4 * searched >= campaign.answered - campaign.images


def _fell_late(session: Session, campaign: Campaign) -> list[bool | None]:
    radii = campaign.options.radii
    if campaign.state != CampaignState.FINISHED or (since := _last_quarter(campaign)) is None:
        return [False if campaign.state == CampaignState.FINISHED else None] * len(radii)
    early = _OWN_ANSWERS.where(
        ObservationRow.round <= since, ObservationRow.fooled.is_(True), ~ObservationRow.substitute
    )
    late = [
        and_(_fallen(radius), Image.best_round > since, ~early.where(_within(ObservationRow.norm, radius)).exists())
        for radius in radii
    ]
    return [fallen > 0 for fallen in _counts(session, campaign, late)]


def _last_quarter(campaign: Campaign) -> int | None:
    """The round after which it began. None if the search ended by itself, and not with the budget."""
    if campaign.options.strategy == "replay" or campaign.methods == ["white-box"]:
        return None
    if campaign.exhausted and campaign.allowance.left > campaign.allowance.total / 4:
        return None
    return max(min(3 * campaign.rounds_spent // 4, campaign.rounds_spent - 2), 1)


def _fallen(radius: float) -> ColumnElement[bool]:
    return and_(Image.right, Image.fooled, _within(Image.norm, radius))


def _within(norm: Any, radius: float) -> ColumnElement[bool]:
    return cast(ColumnElement[bool], within(norm, radius))


def _counts(session: Session, campaign: Campaign, conditions: list[ColumnElement[bool]]) -> list[int]:
    if not conditions:
        return []
    counted = select(*(func.count().filter(each) for each in conditions)).select_from(Image)
    return list(session.execute(counted.where(Image.campaign_id == campaign.id)).one())
