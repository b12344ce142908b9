"""Saved examples, sent again from their folder alone."""

import csv
import io
import json
import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image

import redloop
from redloop.client import NewCampaign, ServerError
from redloop.resources import targets
from redloop.schemas.targets import NewTarget
from support.driving import drive, start_campaign
from support.pictures_server import Pooled
from support.target import KEY, logits_of, sample_images


def rows(folder):
    with (folder / "images.csv").open() as file:
        return [(row["name"], row["fooled"], row["norm"]) for row in csv.DictReader(file)]


def endpoint(mock):
    return {"url": mock.url, "task": "task", "key": KEY, "query_every": 0, "submit": False}


@pytest.fixture(scope="module")
def floats():
    pixels, labels = sample_images()
    return redloop.audit(Pooled(), pixels + 1e-3, labels, strategy="white-box", effort=0.05)


def test_float_examples_are_sent_as_they_were_and_always_afresh(floats, command, mock, monkeypatch, tmp_path):
    floats.save(tmp_path / "old")
    monkeypatch.setenv("REDLOOP_TARGET_KEY", KEY)
    replay = ["replay", "old", "--target", mock.url, "--task", "task", "--query-every", 0.05, "--out"]
    assert command(*replay, "new")[0] == 0
    assert rows(tmp_path / "new") == rows(tmp_path / "old")
    sent = {image.tobytes() for query in mock.queries for image in query.images}
    assert sent == {image.tobytes() for image in (*floats.examples, *(sample_images()[0] + 1e-3))}
    assert (len(mock.queries), mock.submissions) == (3, [])

    asked = len(mock.queries)
    assert command(*replay, "new", "--radius", 5, "--fail-under", 0.5)[0] == 3
    assert len(mock.queries) == 2 * asked
    assert mock.shortest_gap() >= 0.05

    status, said = command(*replay, "old")
    assert (status, "would overwrite" in said) == (2, True)


@pytest.mark.parametrize("kind", ["mixed sizes", "jpeg"])
def test_picture_files_are_sent_byte_for_byte(kind, command, service, monkeypatch, tmp_path):
    pixels, labels = sample_images(6)
    pictures = [Image.fromarray(np.uint8(np.rint(255 * each)).transpose(1, 2, 0)) for each in pixels]
    target = {"protocol": "raw", "rate": "1000/s", "format": "jpeg" if kind == "jpeg" else "png"}
    if kind == "jpeg":
        redloop.audit(service.url, pictures, labels, budget=72, strategy="random", out="old", **target)
    else:
        sized = [each.resize((8 + 8 * (n % 3), 16), Image.Resampling.NEAREST) for n, each in enumerate(pictures)]
        redloop.audit(Pooled(), sized, labels, strategy="white-box", effort=0.05, out="old")
    shutil.rmtree(tmp_path / "home", ignore_errors=True)
    monkeypatch.setenv("REDLOOP_HOME", str(tmp_path / "another"))
    service.bodies.clear()

    flags = [word for name, value in target.items() for word in (f"--{name}", value)]
    assert command("replay", "old", "--target", service.url, *flags, "--out", "new")[0] == 0
    assert rows(tmp_path / "new") == rows(tmp_path / "old")
    with zipfile.ZipFile(tmp_path / "old/examples.zip") as old:
        fooled = [
            old.read(name) for name, row in zip(old.namelist(), rows(tmp_path / "old"), strict=True) if row[1] == "True"
        ]
    assert len(fooled) > 2
    assert set(fooled) <= set(service.bodies)
    assert len(service.bodies) <= 3 * 6 + 1


def test_examples_that_no_longer_fool_do_not_count(floats):
    sturdier = Pooled(sample_images()[0] + 1e-3, frailty=0.5)
    assert (floats.fooled, redloop.replay(floats, sturdier).fooled) == (8, 0)


def test_a_noisy_target_is_sent_nothing_but_the_saved_pictures(floats):
    generator, seen = np.random.default_rng(0), set()

    def noisy(images):
        seen.update(image.tobytes() for image in images)
        return logits_of(images) + generator.normal(0, 0.02, (len(images), 4))

    assert redloop.replay(floats, noisy).summary["noisy"]
    assert len(seen) <= 16


def test_a_campaign_starts_from_old_examples_in_any_order(floats, mock):
    pixels, labels = sample_images()
    started = redloop.audit(
        endpoint(mock), (pixels + 1e-3)[::-1], labels[::-1], start_from=floats, rounds=3, strategy="random"
    )
    assert started.score <= floats.score * (1 + 1e-6)
    assert "8 saved examples" in started.report
    with pytest.raises(redloop.RedloopError, match="of other images"):
        redloop.audit(endpoint(mock), pixels, labels, start_from=floats)


def test_the_api_replays_starts_from_and_compares(laptop, mock, client_as):
    client, old = (
        client_as(laptop, "operator"),
        drive(laptop, start_campaign(laptop, mock, rounds=9, strategy="random")),
    )
    target = targets.register(laptop, NewTarget(name="again", **endpoint(mock) | {"submit": True, "submit_every": 0}))
    submitted = len(mock.submissions)
    replayed = drive(laptop, client.replay(old.id, target.id).id)
    assert (replayed.state, replayed.fooled, replayed.score) == ("finished", old.fooled, pytest.approx(old.score))
    assert len(mock.submissions) == submitted
    assert client.compare(old.id, replayed.id).outcome == "same"
    assert b"<polyline" in client.comparison_page(old.id, replayed.id)

    new = NewCampaign(dataset_id=old.dataset_id, target_id=target.id, rounds=3, strategy="random", start_from=old.id)
    assert drive(laptop, client.create_campaign(new).id).score <= old.score
    with pytest.raises(ServerError, match="start_from"):
        client.create_campaign(NewCampaign(dataset_id=old.dataset_id, target_id=target.id, strategy="replay"))
    with pytest.raises(ServerError, match="role operator"):
        client_as(laptop, "viewer").replay(old.id, target.id)


def npy(array):
    np.save(content := io.BytesIO(), array)
    return content.getvalue()


@pytest.mark.parametrize(
    "damage",
    [
        {"manifest.json": b"{}"},
        {"examples/00003.npy": None},
        {"examples/00003.npy": npy(np.full((3, 8, 8), np.nan, np.float32))},
        {"originals/00000.npy": npy(np.zeros((3, 9, 8), np.float32))},
        {"originals/00000.npy": bytes(10**6)},
    ],
    ids=lambda damage: next(iter(damage)),
)
def test_a_damaged_archive_is_refused_before_any_query(floats, damage, command, mock, tmp_path):
    with zipfile.ZipFile(io.BytesIO(floats.files["campaign.zip"])) as whole, zipfile.ZipFile("bad.zip", "w") as bad:
        for name, content in ({name: whole.read(name) for name in whole.namelist()} | damage).items():
            if content is not None:
                bad.writestr(name, content)
    status, said = command("replay", "bad.zip", "--target", mock.url, "--task", "task")
    assert (status, "bad.zip is damaged" in said, mock.queries, mock.strangers) == (2, True, [], [])


def test_a_folder_without_the_archive_says_how_to_get_one(command, tmp_path):
    (tmp_path / "summary.json").write_text(json.dumps({"score": 0.1}))
    status, said = command("compare", tmp_path, tmp_path)
    assert (status, "when it is run again" in said) == (2, True)
