"""Each zip in released/ is a home that a release wrote: one campaign on the mock target, and its exports."""

import csv
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from redloop.outbox.calls import stored_reply

from redloop.reports.files import export
from redloop.reports.results import Results
from redloop.resources import campaigns
from redloop.resources.targets import key_of
from redloop.settings import Settings
from redloop.store import Store, find
from redloop.store.tables import Target
from support.driving import calls_of, drive
from support.target import KEY


@pytest.mark.parametrize(
    "archive", sorted(Path(__file__).with_name("released").glob("*.zip")), ids=lambda path: path.stem
)
def test_a_released_home_opens_whole_and_its_campaign_goes_on(archive, tmp_path, mock):
    shutil.unpack_archive(archive, tmp_path)
    store = Store(Settings(home=tmp_path, secret_key="the secret of the stored homes"))
    results = Results(store, 1)
    assert np.array_equal(results.examples, np.load(tmp_path / "submission.npz")["images"])
    then, now = ((tmp_path / "images.csv").read_text(), export(results, "images.csv").decode())
    for old, new in zip(*(csv.DictReader(io.StringIO(text)) for text in (then, now)), strict=True):
        assert old.items() <= new.items()
    assert [stored_reply(store, call).status for call in calls_of(store)] == [200] * 6

    with store.write() as session:
        target = find(session, Target, 1)
        target.spec = target.spec.model_copy(update={"url": mock.url})
    assert key_of(store, target) == KEY
    campaigns.extend(store, 1, 9)
    assert drive(store, 1).score < results.campaign.score
    assert len(mock.queries) == 3
