"""Only the target grades: its reply decides what is fooled, and the best examples only ever get better."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from redloop.protocols.scores import Answers
from redloop.rounds import rounds
from redloop.rounds.labels import label_problem
from redloop.schemas.states import CampaignState, Phase, RoundState
from redloop.store.tables import Campaign, Image, ImageRound, Round

_SPARKLINE_POINTS = 24


def judge(logits: np.ndarray, label: int, goal: int | None) -> tuple[float, bool]:
    """The margin, and whether it is clear of float noise. A tie is no success."""
    known = np.where(np.isnan(logits), -np.inf, logits)
    watched = label if goal is None else goal
    own = float(known[watched]) if watched < len(known) else -math.inf
    rival = float(known[np.arange(len(known)) != watched].max())
    margin = rival - own if goal is None else own - rival
    return margin, margin > 1e-5 + 1e-4 * float(np.nanmax(np.abs(logits)))


def close_round(session: Session, campaign: Campaign, spent: Round, answers: Answers | None) -> None:
    """Account for a query that was spent. A round given up as lost can be closed again, when its reply turns up."""
    images = rounds.images_of(session, campaign.id)
    if spent.state == RoundState.SENDING:
        rounds.open_image_rows(session, spent, images)
    spent.state = RoundState.LOST if answers is None else RoundState.ANSWERED
    if answers is not None:
        campaign.output, campaign.classes = answers.output, answers.logits.shape[1]
        clean_before = sum(image.clean_prediction is not None for image in images)
        _grade(session, spent, images, answers, values=math.prod(campaign.dataset.shape))
        learnt_more = sum(image.clean_prediction is not None for image in images) > clean_before
        if learnt_more and (problem := label_problem(campaign, images)):
            campaign.state, campaign.problem = CampaignState.FAILED, problem
    total(campaign, images)
    spent.score, spent.fooled, spent.phases = campaign.score, campaign.fooled, campaign.phases

    scored = select(Round.score).where(Round.campaign_id == campaign.id, Round.score.is_not(None))
    scores = [score for score in session.scalars(scored.order_by(Round.number)) if score is not None]
    picks = np.linspace(0, len(scores) - 1, min(len(scores), _SPARKLINE_POINTS)).round().astype(int)
    campaign.sparkline = [float(f"{scores[pick]:.4g}") for pick in picks]


def total(campaign: Campaign, images: Sequence[Image]) -> None:
    phases = Counter(image.phase for image in images)
    campaign.phases = {phase.value: phases[phase] for phase in Phase}
    if campaign.state == CampaignState.FAILED or campaign.output is None:
        campaign.score, campaign.fooled, campaign.already_wrong = None, 0, 0
    else:
        campaign.score = score_of(images)
        campaign.fooled = sum(image.fooled for image in images)
        campaign.already_wrong = sum(image.already_wrong for image in images)


def score_of(images: Sequence[Image]) -> float:
    return math.fsum(1 if image.distance is None else image.distance for image in images) / len(images)


def natural_phase(image: Image) -> Phase:
    return Phase.LOCKED if image.already_wrong else Phase.REFINE if image.fooled else Phase.RAM


def _grade(session: Session, spent: Round, images: Sequence[Image], answers: Answers, *, values: int) -> None:
    offer = rounds.Offer.model_validate(spent.plan)
    this_round = select(ImageRound).filter_by(campaign_id=spent.campaign_id, round=spent.number)
    rows = {row.position: row for row in session.scalars(this_round)}
    verdicts: list[bool | None] = [None] * len(offer.positions)

    for slot in np.flatnonzero(answers.usable).tolist():
        image, l2, logits = images[offer.positions[slot]], offer.l2[slot], answers.logits[slot]
        prediction = int(np.nanargmax(logits))
        if image.clean_prediction is None:
            image.clean_prediction = prediction
        if image.label is None:
            image.label = prediction
        margin, fooled = judge(logits, image.label, image.goal)
        verdicts[slot] = fooled
        if fooled and (image.l2 is None or l2 < image.l2):
            image.best_round, image.best_slot, image.prediction = spent.number, slot, prediction
            image.l2, image.distance = l2, l2 / math.sqrt(values)
            if image.phase != Phase.LOCKED:
                image.phase = image.override.phase or natural_phase(image)

        row = rows[image.position]
        row.phase, row.best_l2 = image.phase, image.l2
        if row.l2 is None or (fooled and (not row.fooled or l2 < row.l2)):
            row.l2, row.fooled, row.prediction, row.logits = l2, fooled, prediction, logits
            row.margin = margin if math.isfinite(margin) else None
    spent.logits, spent.verdicts = answers.logits, verdicts
