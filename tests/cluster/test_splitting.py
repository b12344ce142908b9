import io

import pytest
import torch
from sqlalchemy import func, select

from redloop.queue import jobs
from redloop.resources import surrogates
from redloop.store.tables import Job
from redloop_models.surrogates import train_native
from support.driving import drive, start_campaign
from support.target import sample_images


def test_a_round_shared_among_workers_is_as_good_as_one_workers(store, mock):
    pixels, labels = sample_images(256, seed=5)
    weights = train_native(torch.tensor(pixels), torch.tensor(labels), architecture="resnet8", epochs=2)
    options = {
        "strategy": "lock-and-ram",
        "surrogate_ids": [surrogates.add(store, "own", io.BytesIO(weights), check=False)],
    }
    store.settings.lease = 600
    alone = drive(store, start_campaign(store, mock, images=sample_images(48), rounds=5, **options))
    for name in "abc":
        jobs.announce(store, name, "CPU", None)
    shared = drive(store, start_campaign(store, mock, images=sample_images(48), rounds=5, **options))

    with store.read() as session:
        parts = select(Job.campaign_id, func.count()).filter_by(kind="craft", state="done").group_by(Job.campaign_id)
        assert session.execute(parts).all() == [(shared.id, 4 * 3)]
    assert alone.fooled > 24
    assert shared.score == pytest.approx(alone.score, abs=0.1)
