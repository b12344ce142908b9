"""Originals and best examples, read back from the very blobs that were queried."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from sqlalchemy import select

from redloop.store import Store
from redloop.store.tables import Campaign, Image, Round


def originals(store: Store, campaign: Campaign, positions: Sequence[int]) -> np.ndarray:
    pixels = store.blobs.rows(str(campaign.dataset.pixels_blob), positions)
    return np.rint(pixels * 255) / 255 if campaign.options.eight_bit else pixels


def best_examples(store: Store, campaign: Campaign, images: Sequence[Image]) -> np.ndarray:
    """The original stands in for an image that is not fooled."""
    wanted = defaultdict(list)
    for index, image in enumerate(images):
        if image.best_round is not None and image.best_slot is not None:
            wanted[image.best_round].append((image.best_slot, index))
    queried = select(Round.number, Round.candidates_blob).filter_by(campaign_id=campaign.id)
    with store.read() as session:
        blobs = session.execute(queried.where(Round.number.in_(wanted))).all()

    pixels = originals(store, campaign, [image.position for image in images])
    for number, blob in blobs:
        slots, indices = zip(*sorted(wanted[number]), strict=True)
        pixels[list(indices)] = store.blobs.rows(str(blob), slots)
    return pixels
