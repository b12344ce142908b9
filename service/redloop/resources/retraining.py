"""Tells whether a local model is still the one that a campaign measured. Its file can stay while its weights change."""

from collections.abc import Callable

import numpy as np
from sqlalchemy import select

from redloop.errors import BadInput
from redloop.rounds.pixels import LOCATION, StoredPixels
from redloop.store import Store, find
from redloop.store.candidates import Location
from redloop.store.tables import Campaign, Image, ObservationRow
from redloop_models.core.outputs import Answers, OutputSpace, filled, stacked

_IMAGES = 24
_FLOAT_NOISE = 1e-4  # of the scores' size


def answers_as_before(
    store: Store, campaign_id: int, model: Callable[[np.ndarray, OutputSpace | None], Answers]
) -> bool:
    """On some clean pictures and their examples. A noisy model may be as far from its old answers as from itself."""
    with store.read() as session:
        campaign = find(session, Campaign, campaign_id)
        images = select(Image.standing, Image.best_observation).filter_by(campaign_id=campaign_id)
        some = session.execute(images.order_by(Image.fooled.desc(), Image.position).limit(_IMAGES)).all()
        wanted = {each for standing, best in some if standing.clean for each in (standing.clean.observation, best)}
        own = select(ObservationRow.position, ObservationRow.logits, *LOCATION).filter_by(campaign_id=campaign_id)
        rows = session.execute(own.where(ObservationRow.id.in_(wanted - {None}))).all()
    if campaign.space is None or not rows:
        return campaign.problem is None  # what stopped it may have been mended in the weights
    pixels, space, answers = StoredPixels(store, campaign), campaign.space, list[np.ndarray]()
    for row in rows:
        picture = pixels.at(row.position, Location(*row[2:])).pixels
        try:
            twice = model(np.stack([picture, picture]), space)
        except BadInput:
            return False
        space = twice.space
        answers += [row.logits, *twice.logits]
    old, new, again = filled(stacked(answers, space)).reshape(len(rows), 3, -1).swapaxes(0, 1)
    shift, noise = (np.sqrt(np.square(new - other).mean()) for other in (old, again))
    return bool(shift <= 1.5 * noise + _FLOAT_NOISE * np.sqrt(np.square(old).mean()))
