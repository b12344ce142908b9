"""Runs the core's validity checks on a finished campaign's stored answers."""

from dataclasses import dataclass

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from redloop.figures import levels
from redloop.resources.remembered import until_it_changes
from redloop.rounds.replies import clean_rows
from redloop.schemas.verdicts import MedianChange
from redloop.store.tables import Campaign, Image, ObservationRow
from redloop_models.core.target_types import ParsedType, type_of
from redloop_models.core.validity import Assessment, Evidence, Slope, answer_records, assess

_COLUMNS = ("id", "position", "round", "call_id", "purpose", "origin", "norm", "parameter", "margin")


@dataclass(frozen=True)
class Validity:
    assessment: Assessment
    late_falls: list[int]  # at each radius
    slope_estimate: MedianChange | None


@until_it_changes
def validity_of(session: Session, campaign: Campaign) -> Validity:
    return _assessed(_evidence(session, campaign), campaign)


def _evidence(session: Session, campaign: Campaign) -> Evidence:
    own = select(*(ObservationRow.__table__.c[name] for name in _COLUMNS)).filter_by(campaign_id=campaign.id)
    answers = session.execute(own.where(ObservationRow.arrival >= 0).order_by(ObservationRow.arrival))
    images = select(Image.state, Image.shape).filter_by(campaign_id=campaign.id).order_by(Image.position)
    records, (states, shapes) = answer_records(answers), zip(*session.execute(images), strict=True)
    has_details = campaign.space is not None and isinstance(type_of(campaign.space), ParsedType)
    return Evidence(
        answers=records,
        states=states,
        consistency=campaign.consistency,
        threat_model=campaign.options.threat_model,
        exhausted=campaign.exhausted,
        shapes=shapes,
        asked=campaign.asked,
        methods=campaign.methods,
        searches=campaign.options.attack.searches,
        white_box=campaign.options.attack.white_box,
        criterion=campaign.options.criterion,
        space=campaign.space,
        clean_rows=clean_rows(session, campaign, dict(enumerate(states))) if has_details else {},
    )


def _assessed(evidence: Evidence, campaign: Campaign) -> Validity:
    options = campaign.options
    assessment = assess(evidence, options.radii, options.fail_under, [Slope.name] * options.waive_slope)
    probed = evidence.unbroken(min(options.radii, default=0)) & np.isfinite(evidence.estimates)
    estimate = None
    if probed.any():
        norms = evidence.estimates[probed]
        distances = norms / evidence.diagonals[probed]
        estimate = MedianChange(norm=np.median(norms), levels=levels(float(np.median(distances)), options.norm))
    return Validity(assessment, [evidence.late_falls(radius) for radius in options.radii], estimate)
