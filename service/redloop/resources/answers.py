"""A campaign's answers as its target type shows them: in words, drawn on their pictures, and summed up."""

import io
from typing import Any

import numpy as np
from PIL import Image
from sqlalchemy import select
from sqlalchemy.orm import Session

from redloop.resources.remembered import until_it_changes
from redloop.rounds.pixels import StoredPixels
from redloop.rounds.replies import stored_rows
from redloop.schemas.states import CampaignState
from redloop.store import Store
from redloop.store.tables import Campaign, ObservationRow
from redloop.store.tables import Image as ImageRow
from redloop_models.core.outputs import OutputSpace
from redloop_models.core.pictures import to_levels
from redloop_models.core.target_types import ParsedType, RelativeCriterion, TargetType, type_of

_LONGEST_SIDE = 1024


def drawn_png(pixels: np.ndarray, row: np.ndarray, space: OutputSpace) -> bytes:
    """Return C x H x W pixels with their answer drawn on them."""
    picture = Image.fromarray(to_levels(pixels).transpose(1, 2, 0).squeeze())
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    type_of(space).draw(picture, row, space).save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def draws(space: OutputSpace) -> bool:
    return type(type_of(space)).draw is not TargetType.draw


def drawn_pictures(store: Store, campaign: Campaign, image: ImageRow) -> dict[str, bytes]:
    """Return the original and the example with their answers drawn on them, as far as there are any."""
    if campaign.space is None or not draws(campaign.space) or image.state.clean is None:
        return {}
    shown = {"original": image.state.clean.observation, "example": image.best_observation}
    with store.read() as session:
        rows = stored_rows(session, campaign, [each for each in shown.values() if each is not None])
    stored = StoredPixels(store, campaign)
    pixels = {"original": stored.original(image.position), "example": next(stored.entries([image])).pixels}
    return {kind: drawn_png(pixels[kind], rows[own], campaign.space) for kind, own in shown.items() if own in rows}


def shown_answer(row: np.ndarray, space: OutputSpace) -> dict[str, Any]:
    """Return the `logits` and the `answer` of a view."""
    kind = type_of(space)
    return {
        "logits": row[: space.classes],
        "answer": kind.describe(row, space) if isinstance(kind, ParsedType) else None,
    }


def summary_of(session: Session, campaign: Campaign) -> list[str]:
    """Return the target type's sentences, once the campaign has stopped."""
    space, criterion, sentences = campaign.space, campaign.options.criterion, []
    if space is None or campaign.state == CampaignState.RUNNING:
        return []
    if isinstance(criterion, RelativeCriterion) and campaign.already_wrong:
        count = f"{campaign.already_wrong:,} of the {campaign.images:,} images"
        sentences.append(f"On {count}, {criterion.wrong_when_clean}. Those count as already wrong, never as robust.")
    if type(type_of(space)).summarise is not TargetType.summarise:
        sentences += _of_every_answer(session, campaign)
    return sentences


@until_it_changes
def _of_every_answer(session: Session, campaign: Campaign) -> list[str]:
    assert campaign.space is not None
    own = select(ObservationRow.logits).filter_by(campaign_id=campaign.id).where(ObservationRow.arrival >= 0)
    return type_of(campaign.space).summarise(session.scalars(own).all(), campaign.space)
