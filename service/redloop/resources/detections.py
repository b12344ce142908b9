"""A detector's mAP and recall against the true objects: on the clean pictures, and on the worst that were found."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from redloop.figures import listed, radius_label
from redloop.resources.remembered import until_it_changes
from redloop.rounds.replies import clean_rows, stored_rows
from redloop.schemas.verdicts import DetectionQuality, Detections
from redloop.store.tables import Campaign, Image, ObservationRow
from redloop_models.core.observations import Purpose
from redloop_models.core.target_types import details_of
from redloop_models.core.target_types.boxes import CROWD, OBJECT, detected, matched_scores, true_boxes
from redloop_models.core.threat_models import within

_MOST_NAMED = 8

ByImage = Mapping[int, np.ndarray]


@until_it_changes
def detections_of(session: Session, campaign: Campaign) -> Detections | None:
    """Return None unless the images are annotated, and each has had its clean answer."""
    space, options = campaign.space, campaign.options
    if space is None or not (campaign.dataset.details or {}).get("objects"):
        return None
    images = select(Image.position, Image.state, Image.best_observation, Image.fooled).filter_by(
        campaign_id=campaign.id
    )
    rows = session.execute(images).all()
    stored = clean_rows(session, campaign, {each.position: each.state for each in rows})
    clean = {position: details_of(row, space) for position, row in stored.items()}
    truths = {position: boxes for position, own in clean.items() if (boxes := true_boxes(own)) is not None}
    if len(truths) < campaign.images:
        return None

    def quality(label: str, radius: float | None, answers: ByImage) -> DetectionQuality:
        every, confident = (_evaluated(truths, answers, least) for least in (0, options.confidence or 0))
        recalls = {"recall": every["recall"]["0.5"], "confident_recall": confident["recall"]["0.5"]}
        return DetectionQuality(label=label, radius=radius, map=every["ap"], **recalls)

    attacked = [
        quality(f"at {radius_label(radius, options.threat_model.name)}", radius, answers)
        for radius, answers in _worst_answers(session, campaign, clean, truths).items()
    ]
    if not options.radii:
        best = {each.best_observation: each.position for each in rows if each.fooled}
        examples = {best[key]: details_of(row, space) for key, row in stored_rows(session, campaign, [*best]).items()}
        attacked = [quality("on the examples", None, clean | examples)]
    found = {column for own in clean.values() for column in detected(own)[:, 0].tolist()}
    wanted = Counter(column for own in truths.values() for column in own[:, 0].tolist() if column not in found)
    unseen = [space.vocabulary[int(column)] for column, _ in wanted.most_common()]
    return Detections(qualities=[quality("clean", 0, clean), *attacked], remark=_remark(unseen))


def _worst_answers(session: Session, campaign: Campaign, clean: ByImage, truths: ByImage) -> dict[float, ByImage]:
    """For each radius and image, the answer within it that gives the true objects the least score in all."""
    radii, space = campaign.options.radii, campaign.space
    assert space is not None

    def held(position: int, details: np.ndarray) -> float:
        return float(matched_scores(details, truths[position][truths[position][:, 1] == OBJECT]).sum())

    worst = {radius: {position: (held(position, own), own) for position, own in clean.items()} for radius in radii}
    answers = select(ObservationRow.position, ObservationRow.norm, ObservationRow.logits).where(
        ObservationRow.campaign_id == campaign.id,
        ObservationRow.arrival >= 0,
        ObservationRow.purpose.in_([Purpose.CANDIDATE, Purpose.PUSH]),
        ObservationRow.call_id.not_in(campaign.consistency.discarded),
        within(ObservationRow.norm, max(radii, default=0)),
    )
    for position, norm, row in session.execute(answers.order_by(ObservationRow.arrival)):
        score = held(position, details := details_of(row, space))
        for radius, known in worst.items():
            if within(norm, radius) and score < known[position][0]:
                known[position] = score, details
    return {radius: {position: own for position, (_, own) in known.items()} for radius, known in worst.items()}


def _evaluated(truths: ByImage, answers: ByImage, least_score: float) -> dict[str, Any]:
    from redloop_models.core.average_precision import average_precision  # only annotated campaigns need pycocotools

    def as_coco(image: int, box: np.ndarray) -> dict[str, Any]:
        column, score, left, top, right, bottom = box.tolist()
        place = {"image_id": image, "bbox": [left, top, right - left, bottom - top]}
        return place | {"category_id": int(column), "score": score, "iscrowd": score == CROWD}

    true = [as_coco(image, box) for image, own in truths.items() for box in own]
    found = [
        as_coco(image, box)
        for image, own in answers.items()
        for box in detected(own)
        if box[1] >= np.float32(least_score)
    ]
    return average_precision(true, found, len(truths), sorted({each["category_id"] for each in true}))


def _remark(unseen: list[str]) -> str | None:
    if not unseen:
        return None
    names = unseen[:_MOST_NAMED] + [f"{len(unseen) - _MOST_NAMED} more"] * (len(unseen) > _MOST_NAMED)
    return (
        f"These classes were found in no clean picture, and count as missed: {listed(names)}. "
        "If the detector has other names for them, rename the categories; if it gives numbers, give its class names."
    )
