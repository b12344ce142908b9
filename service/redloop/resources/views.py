"""Campaigns as users see them. The cost of a view does not grow with the rounds stored."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Row, and_, func, select
from sqlalchemy.orm import Session, contains_eager, defer

from redloop.outbox import gate
from redloop.resources.answers import shown_answer, summary_of
from redloop.resources.verdicts import verdict_of
from redloop.rounds import submissions
from redloop.schemas.campaigns import CampaignBrief, CampaignView, Cost, CurvePoint, ImageRoundView, Spending
from redloop.schemas.states import Action, CampaignState, JobState
from redloop.store import find
from redloop.store.clock import now
from redloop.store.tables import Campaign, Gate, Image, ImageRound, Job, ObservationRow, Round, Target
from redloop_models.core.target_types import ParsedType, type_of
from redloop_models.core.threat_models import EverydayChange

BRIEFS: Any = (
    select(Campaign, Round.state.label("round_state"), Round.out, Round.unsent, Gate, now().label("clock"))
    .join(Campaign.target)
    .outerjoin(Round, and_(Round.campaign_id == Campaign.id, Round.number == Campaign.newest_round))
    .outerjoin(Gate, and_(Gate.account == Target.account, Gate.action == Action.QUERY))
    .options(contains_eager(Campaign.target), defer(Campaign.space), defer(Campaign.consistency))
)

_IN_BRIEF = ("id", "name", "state", "problem", "score", "images", "queries", "asked", "budget", "rounds_spent")
_IN_VIEW = (
    "dataset_id",
    "target_id",
    "surrogate_ids",
    "start_from",
    "options",
    "methods",
    "surrogates",
    "findings",
    "phases",
    "answered",
)
_SUBMISSIONS = ("submits", "submission_problem", "submitted_score", "remote_score")
_COUNTS = ("clean_answers", "right", "already_wrong", "substitutes", "at_goal", "unconfirmed")


def brief(row: Row[Any]) -> CampaignBrief:
    """From a row of `BRIEFS`."""
    campaign: Campaign = row.Campaign
    more = campaign.state == CampaignState.RUNNING and (campaign.can_ask or row.unsent)
    return CampaignBrief(
        **{name: getattr(campaign, name) for name in (*_IN_BRIEF, "sparkline", "created_at")},
        fooled=0 if campaign.score is None else campaign.fooled,
        rounds=campaign.allowance.rounds_in_all,
        round_state=row.round_state,
        out=row.out or 0,
        next_query_in=max(gate.opens_in(row.Gate, campaign.target.spec, Action.QUERY, row.clock), 0) if more else None,
    )


def campaign_view(session: Session, campaign_id: int, *, with_verdict: bool = True) -> CampaignView:
    """The verdict counts over all the images, which a caller that polls can do without."""
    campaign = find(session, Campaign, campaign_id)
    row = session.execute(BRIEFS.where(Campaign.id == campaign_id)).one()
    target, score, criterion = campaign.target, campaign.score, campaign.options.criterion
    shut = session.get(Gate, (target.account, Action.SUBMIT)) if campaign.submits else None
    working = select(func.avg(Job.progress)).filter_by(campaign_id=campaign_id, state=JobState.RUNNING)
    others, model = campaign.images - campaign.already_wrong, campaign.options.threat_model
    return CampaignView(
        **dict(brief(row)),
        **{name: getattr(campaign, name) for name in (*_IN_VIEW, *_SUBMISSIONS)},
        **{name: 0 if score is None else getattr(campaign, name) for name in _COUNTS},
        target_name=target.name,
        most_rounds=campaign.rounds,
        criterion=criterion.describe(),
        threat_model=model.title,
        unit=model.unit if isinstance(model, EverydayChange) else "",
        shape=campaign.dataset.shape or None,
        class_names=criterion.class_names(_class_names(campaign)) or None,
        output=campaign.space.kind if campaign.space else None,
        target_type=kind.name if campaign.space and isinstance(kind := type_of(campaign.space), ParsedType) else None,
        notes=[*campaign.notes, *_findings(campaign), *summary_of(session, campaign)],
        measured_at=campaign.answered_at,
        can_trust_labels=campaign.state == CampaignState.FAILED
        and campaign.space is not None
        and not campaign.consistency.changed,
        noisy=campaign.consistency.noisy,
        score_without_already_wrong=score * campaign.images / others if score is not None and others else None,
        verdict=verdict_of(session, campaign) if with_verdict else None,
        next_submission_in=max(gate.opens_in(shut, target.spec, Action.SUBMIT, row.clock), 0)
        if campaign.submits
        else None,
        progress=session.scalar(working),
    )


def cost(session: Session, campaign: Campaign, totals: Spending | None = None) -> Cost:
    """Of what is left, or of what would be under other totals."""
    allowance, spec = campaign.allowance, campaign.target.spec
    if totals is not None:
        allowance = replace(allowance, rounds=totals.most_rounds, budget=totals.budget)
    per_request = min(allowance.width, spec.per_request) if campaign.dataset.shape else 1
    full, rest = divmod(allowance.left, allowance.width)
    requests = full * math.ceil(allowance.width / per_request) + math.ceil(rest / per_request)
    shut = gate.status(session, campaign.target)
    return Cost(
        rounds=allowance.rounds_in_all - allowance.rounds_spent,
        pictures=allowance.left,
        requests=requests,
        seconds=shut.opens_in + spec.least_seconds(requests) if requests else 0,
        quota_left=shut.quota_left,
    )


def image_rounds(session: Session, rounds: Sequence[ImageRound], *, logits: bool = True) -> list[ImageRoundView]:
    """Of one image, in order. Each round shows its smallest candidate that fooled the target, or else its first."""
    if not rounds:
        return []
    own = select(ObservationRow).filter_by(campaign_id=rounds[0].campaign_id, position=rounds[0].position)
    answered = own.where(ObservationRow.round.between(rounds[0].round, rounds[-1].round), ObservationRow.arrival >= 0)
    answered = answered if logits else answered.options(defer(ObservationRow.logits))
    answers = defaultdict(list)
    for row in session.scalars(answered):
        answers[row.round].append(row)
    views = []
    for each in rounds:
        columns = {name: getattr(each, name) for name in ("round", "phase", "epsilon", "kappa", "best_norm")}
        if answer := min(answers[each.round], key=_usefulness, default=None):
            shown = ("norm", "margin", "prediction", "fooled", "substitute")
            columns |= {name: getattr(answer, name) for name in shown}
            if logits and (space := find(session, Campaign, each.campaign_id).space):
                columns |= shown_answer(answer.logits, space)
        views.append(ImageRoundView(**columns))
    return views


def robustness_curve(session: Session, campaign_id: int) -> list[CurvePoint]:
    """The share of images that a change of at most each norm has fooled."""
    campaign = find(session, Campaign, campaign_id)
    if campaign.score is None:
        return []
    found = select(Image.norm).filter_by(campaign_id=campaign_id, fooled=True).order_by(Image.norm)
    shares = {norm: rank / campaign.images for rank, norm in enumerate(session.scalars(found), 1)}
    return [CurvePoint(norm=norm, share_fooled=share) for norm, share in shares.items()]


def _usefulness(answer: ObservationRow) -> tuple[bool, bool, float, int]:
    return answer.purpose.repeats, not answer.fooled, answer.norm if answer.fooled else 0, answer.id


def _class_names(campaign: Campaign) -> Sequence[str]:
    if campaign.space is not None and campaign.space.names:
        return campaign.space.names
    if declared := campaign.target.spec.class_names:
        return declared
    own = campaign.dataset.catalogue["class_names"] or []
    return own if campaign.space is None or len(own) == campaign.space.classes else []


def _findings(campaign: Campaign) -> list[str]:
    """What a reader of the figures must know, as things stand."""
    found, ended = [], campaign.state != CampaignState.RUNNING
    if campaign.consistency.noisy:
        found.append(
            "The target is noisy: it gives different answers to one picture. "
            "An example counts only after it has fooled the target several times."
        )
    if campaign.consistency.discarded:
        found.append("A reply was not borne out when its pictures were sent again, and was set aside.")
    found += [str(text) for name, text in campaign.findings.items() if name.endswith("_note")]
    if campaign.at_goal:
        found.append(f"{_images(campaign.at_goal)} the goal as the label already, which does not count as fooled.")
    if campaign.substitutes and ended:
        found.append(
            f"{_images(campaign.substitutes)} only a substitute: a picture that is nearer to an input of another class "
            "than to its own original, or shows one. That counts in the score, as in a competition, but not as fooled."
        )
    if campaign.unconfirmed and ended:
        found.append(f"{_images(campaign.unconfirmed)} a smaller example that was not confirmed, and is not reported.")
    if campaign.submission_problem:
        found.append(f"{campaign.submission_problem} The best examples are exported all the same.")
    if submissions.disagrees(campaign):
        found.append(
            f"The target scored the last submission {campaign.remote_score:.6g}, which differs from our "
            f"{campaign.submitted_score:.6g}. Check that its images and labels are the same as ours."
        )
    return found


def _images(count: int) -> str:
    return "1 image has" if count == 1 else f"{count:,} images have"
