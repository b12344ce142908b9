"""Campaigns as users see them. The cost of a view does not grow with the rounds stored."""

from typing import Any

from sqlalchemy import Row, Select, and_, func, select
from sqlalchemy.orm import Session

from redloop.outbox import gate
from redloop.schemas.campaigns import CampaignBrief, CampaignView, CurvePoint
from redloop.schemas.states import Action, CampaignState, JobState
from redloop.store import find
from redloop.store.clock import now
from redloop.store.tables import Campaign, Gate, Image, Job, Round, Target

_BRIEF_COLUMNS = ("id", "name", "state", "problem", "score", "fooled", "images", "queries", "rounds", "sparkline")

BRIEFS: Select[Any] = (
    select(
        *(getattr(Campaign, name) for name in _BRIEF_COLUMNS),
        Campaign.created_at,
        Round.state.label("round_state"),
        Target.spec["query_every"].as_float().label("cooldown"),
        Gate,
        now().label("clock"),
    )
    .join(Campaign.target)
    .outerjoin(Round, and_(Round.campaign_id == Campaign.id, Round.number == Campaign.newest_round))
    .outerjoin(Gate, and_(Gate.account == Target.account, Gate.action == Action.QUERY))
)


def brief(row: Row[Any]) -> CampaignBrief:
    """From a row of `BRIEFS`."""
    more = row.state == CampaignState.RUNNING and row.queries < row.rounds
    wait = max(gate.opens_in(row.Gate, row.cooldown, row.clock), 0) if more else None
    return CampaignBrief(**row._asdict(), next_query_in=wait)


def campaign_view(session: Session, campaign_id: int) -> CampaignView:
    campaign = find(session, Campaign, campaign_id)
    row = session.execute(BRIEFS.where(Campaign.id == campaign_id)).one()
    target, dataset = campaign.target, campaign.dataset
    submissions = session.get(Gate, (target.account, Action.SUBMIT))
    submission_wait = max(gate.opens_in(submissions, target.spec.submit_every, row.clock), 0)
    working = select(func.avg(Job.progress)).filter_by(campaign_id=campaign_id, state=JobState.RUNNING)
    others = campaign.images - campaign.already_wrong
    return CampaignView(
        **dict(brief(row)),
        dataset_id=dataset.id,
        target_id=target.id,
        target_name=target.name,
        surrogate_ids=campaign.surrogate_ids,
        options=campaign.options,
        shape=dataset.shape,
        class_names=target.spec.class_names or dataset.catalogue["class_names"],
        output=campaign.output,
        notes=campaign.notes,
        phases=campaign.phases,
        already_wrong=campaign.already_wrong,
        score_without_already_wrong=(
            campaign.score * campaign.images / others if campaign.score is not None and others else None
        ),
        submitted_score=campaign.submitted_score,
        next_submission_in=submission_wait if campaign.submits else None,
        progress=session.scalar(working),
    )


def robustness_curve(session: Session, campaign_id: int) -> list[CurvePoint]:
    """The share of images that a change of at most each L2 has fooled."""
    campaign = find(session, Campaign, campaign_id)
    if campaign.score is None:
        return []
    found = select(Image.l2).where(Image.campaign_id == campaign_id, Image.l2.is_not(None)).order_by(Image.l2)
    shares = {l2: rank / campaign.images for rank, l2 in enumerate(session.scalars(found), 1)}
    return [CurvePoint(l2=l2, share_fooled=share) for l2, share in shares.items()]
