"""A campaign's rows and blobs, as the tensors that a strategy reads."""

import math

import numpy as np
import torch
from sqlalchemy import select
from sqlalchemy.orm import undefer

from redloop.reports.examples import originals
from redloop.rounds.rounds import Offer, images_of
from redloop.schemas.states import RoundState
from redloop.store import Store
from redloop.store.tables import Campaign, Round
from redloop_models.strategies import History, Overrides, Phase


def load_history(store: Store, campaign: Campaign, *, before_round: int) -> History:
    with store.snapshot() as session:
        images = images_of(session, campaign.id)
        answered = session.scalars(
            select(Round)
            .where(Round.campaign_id == campaign.id, Round.state == RoundState.ANSWERED, Round.number < before_round)
            .order_by(Round.number)
            .options(undefer("*"))
        ).all()

    clean = originals(store, campaign, range(len(images)))
    count = sum(verdict is not None for each in answered for verdict in each.verdicts)
    classes = max([campaign.classes or 2, *(each.logits.shape[1] for each in answered)])
    if campaign.output in ("labels", "top-k"):  # these replies may not have shown every class yet
        classes = max(classes, *(max(image.label or 0, image.goal or 0) + 1 for image in images))
    candidates = np.empty((count, *clean.shape[1:]), np.float32)
    logits = np.full((count, classes), 0 if campaign.output == "labels" else np.nan, np.float32)
    positions: list[int] = []
    numbers: list[int] = []
    fooled: list[bool] = []
    for each in answered:
        slots = [slot for slot, verdict in enumerate(each.verdicts) if verdict is not None]
        rows = slice(len(positions), len(positions) + len(slots))
        candidates[rows] = store.blobs.array(str(each.candidates_blob))[slots]
        logits[rows, : each.logits.shape[1]] = each.logits[slots]
        planned = Offer.model_validate(each.plan).positions
        positions += [planned[slot] for slot in slots]
        numbers += [each.number] * len(slots)
        fooled += [bool(each.verdicts[slot]) for slot in slots]

    pins = [image.override for image in images]
    return History(
        originals=torch.from_numpy(clean),
        labels=torch.tensor([image.label or 0 for image in images]),
        goals=None if campaign.options.goal is None else torch.tensor([image.goal for image in images]),
        overrides=Overrides(
            phase=torch.tensor([Phase[pin.phase.name] if pin.phase else -1 for pin in pins]),
            epsilon=torch.tensor([math.nan if pin.epsilon is None else pin.epsilon for pin in pins]),
            kappa=torch.tensor([math.nan if pin.kappa is None else pin.kappa for pin in pins]),
        ),
        image=torch.tensor(positions, dtype=torch.long),
        round=torch.tensor(numbers, dtype=torch.long),
        candidates=torch.from_numpy(candidates),
        logits=torch.from_numpy(logits),
        fooled=torch.tensor(fooled, dtype=torch.bool),
        rounds_spent=before_round - 1,
        rounds_allowed=campaign.rounds,
        labels_only=campaign.output == "labels",
        eight_bit=bool(campaign.options.eight_bit),
    )
