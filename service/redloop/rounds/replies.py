"""A call's reply as answers."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from sqlalchemy import select, update
from sqlalchemy.orm import Session

from redloop.errors import as_bad_input, one_line
from redloop.outbox.transport import Reply
from redloop.protocols import AmbiguousReply, BadReply, read_reply
from redloop.rounds.troubles import pause, spoil
from redloop.schemas.states import Outcome
from redloop.store.originals import true_objects
from redloop.store.tables import Call, Campaign, Image, ObservationRow, Target
from redloop_models.core.image_state import ImageState
from redloop_models.core.outputs import Answers, OutputSpace
from redloop_models.core.target_types import RelativeType, compared, type_of

log = logging.getLogger(__name__)


def answers_to(campaign: Campaign, call: Call, reply: Reply | None, ids: list[int]) -> Answers | None:
    """A reply that cannot be read fails its call. One that could mean several things also pauses the campaign."""
    if call.outcome != Outcome.ANSWERED:
        return None
    try:
        answers = read_reply(campaign.target.spec, reply.body if reply else b"", ids, campaign.space)
    except BadReply as error:
        spoil(call, error)
        if isinstance(error, AmbiguousReply):
            pause(campaign, f"The campaign stopped at a reply, since {one_line(error, 2000)}")
        return None
    except Exception as error:  # whatever a target sends, its campaign must go on
        log.exception("Could not read the reply to call %d", call.id)
        spoil(call, repr(error))
        return None
    if not answers.usable.all():
        call.detail = f"{(~answers.usable).sum()} of {len(answers.logits)} rows were missing or unusable"
    return answers


def against_clean(session: Session, campaign: Campaign, positions: Sequence[int], answers: Answers) -> Answers:
    """Return the answers with their scores, where the type compares each with the clean one. Raises BadInput."""
    if not isinstance(type_of(answers.space), RelativeType):
        return answers
    own = select(Image.position, Image.shape, Image.state).filter_by(campaign_id=campaign.id)
    images = {image.position: image for image in session.execute(own.where(Image.position.in_(positions)))}
    references = clean_rows(session, campaign, {position: image.state for position, image in images.items()})
    shapes, objects = [images[position].shape for position in positions], partial(true_objects, campaign.dataset)
    with as_bad_input():
        scored = compared(answers, campaign.options.criterion, positions, shapes, references, objects)
    if scored.space is not answers.space:  # the true objects have named further classes
        campaign.space = scored.space
    return scored


def clean_rows(session: Session, campaign: Campaign, states: Mapping[int, ImageState]) -> dict[int, np.ndarray]:
    """Return the stored answers to these images' clean pictures, by position, as far as there are any."""
    clean = {position: state.clean.observation for position, state in states.items() if state.clean}
    rows = stored_rows(session, campaign, [*clean.values()])
    return {position: rows[observation] for position, observation in clean.items() if observation in rows}


def stored_rows(session: Session, campaign: Campaign, observations: Sequence[int]) -> dict[int, np.ndarray]:
    own = select(ObservationRow.id, ObservationRow.logits).filter_by(campaign_id=campaign.id)
    return dict(session.execute(own.where(ObservationRow.id.in_(observations), ObservationRow.arrival >= 0)).all())


def store_reading(session: Session, target: Target, space: OutputSpace) -> None:
    """So that the target's later campaigns read its replies alike. It is no edit, since no request changes."""
    if not (space.blank or target.transient or space.reading == target.spec.reading):
        unedited = update(Target).filter_by(id=target.id, edits=target.edits)
        spec = target.spec.model_copy(update={"reading": space.reading})
        session.execute(unedited.values(spec=spec, edits=target.edits))
