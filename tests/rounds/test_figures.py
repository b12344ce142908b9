"""What is reported replays, whatever the target does meanwhile."""

import csv
import io
import json

import numpy as np
import pytest

from support.books import BookkeepingTarget
from support.driving import redloop
from support.target import WEIGHTS, logits_of, sample_images, score_of

BOTH = pytest.mark.parametrize("protocol", ["competition", "raw"])


def test_another_classes_picture_is_a_substitute_and_never_fooled(service, mock):
    pixels, labels = sample_images(12)
    settings = {"url": mock.url, "task": "task", "query_every": 0, "submit_every": 0}
    campaign = service.start(settings, (pixels, labels), strategy="learned", effort=0.05, goal=1, rounds=4)
    view = service.run(campaign)
    rows = list(csv.DictReader(io.StringIO(service.export(campaign, "images.csv"))))
    examples = service.export(campaign, "submission.npz")
    distances = np.linalg.norm((examples[:, None] - pixels).reshape(12, 12, -1), axis=2)
    nearer_another = ((distances < distances.diagonal()[:, None]) & (labels[:, None] != labels)).any(1)
    assert [row["substitute"] == "True" for row in rows] == nearer_another.tolist()
    assert not (service.fooled(campaign) & (nearer_another | (labels == 1))).any()
    assert [row["at_goal"] == "True" for row in rows] == (labels == 1).tolist()
    assert service.export(campaign, "summary.json")["substitutes"] == nearer_another.sum()
    assert any("goal as the label already" in note for note in view["notes"])


@BOTH
def test_a_noisy_targets_examples_replay_and_the_report_says_noisy(service, protocol):
    pixels, labels = sample_images(16)
    with BookkeepingTarget(noise=0.02) as target:
        campaign = service.start(target.settings(protocol), (pixels, labels), rounds=24)
        view = service.run(campaign)
    fooled = service.fooled(campaign)
    assert view["noisy"] and "noisy" in service.export(campaign, "report.html")
    assert fooled.mean() > 0.5
    assert target.replays(service.export(campaign, "submission.npz"), labels)[fooled].mean() >= 0.85


@BOTH
@pytest.mark.parametrize("place", [0, 0.2, 0.99])
def test_a_stock_reply_fools_nothing(service, protocol, place):
    _, labels = sample_images()
    with BookkeepingTarget() as target:
        spoilt = 1 + int(place * 14 * (8 if protocol == "raw" else 1))
        target.spoil = lambda number: "stock" if number == spoilt else None
        campaign = service.start(target.settings(protocol), rounds=14)
        view = service.run(campaign)
    fooled = service.fooled(campaign)
    assert (view["state"], view["noisy"], view["already_wrong"]) == ("finished", False, 0)
    assert fooled.sum() >= 4
    assert target.replays(service.export(campaign, "submission.npz"), labels, 1)[fooled].all()


def test_a_submission_that_scores_worse_has_its_examples_sent_again_and_is_shown(service, mock):
    pixels, labels = sample_images()

    def scored(body):
        return {"score": score_of(mock.submissions[-1].images, pixels, labels) + 0.2 * (len(mock.queries) >= 6)}

    mock.submit_script.extend([scored] * 50)
    campaign = service.start({"url": mock.url, "task": "task", "query_every": 0, "submit_every": 0}, rounds=14)
    view = service.run(campaign)
    sent = [image.tobytes() for query in mock.queries for image in query.images]
    assert len(sent) - len(set(sent)) >= 6  # it is 2 or 3 where the scores agree
    assert view["remote_score"] == pytest.approx(view["score"] + 0.2)
    assert any("differs from our" in note for note in view["notes"])


@BOTH
def test_a_new_model_behind_the_old_address_stops_the_campaign(service, protocol):
    with BookkeepingTarget() as target:
        campaign = service.start(target.settings(protocol), rounds=8)
        asked = service.run(campaign)["asked"]
        target.weights = WEIGHTS + np.random.default_rng(1).normal(0, 0.3, WEIGHTS.shape)
        service.call("POST", f"/campaigns/{campaign}/extend", rounds=20)
        view = service.run(campaign)
    assert (view["state"], view["score"]) == ("failed", None)
    assert "no longer answers as it did" in view["problem"]
    assert view["asked"] <= asked + 3 * 8


def test_a_retrained_local_model_starts_afresh_and_an_unchanged_one_does_not(tmp_path):
    pixels, _ = sample_images()
    np.savez(tmp_path / "images.npz", images=pixels)
    (tmp_path / "model.py").write_text(
        "import numpy as np\nW = np.load('weights.npy')\nf = lambda x: (x.reshape(len(x), -1) - 0.5) @ W\n"
    )

    def run(weights):
        np.save(tmp_path / "weights.npy", weights)
        arguments = ["images.npz", "--target", "model.py:f", "--strategy", "random", "--rounds", 9]
        done = redloop("run", *arguments, home=tmp_path / "home", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return json.loads((tmp_path / "results/summary.json").read_text())

    first = run(WEIGHTS)
    assert run(WEIGHTS)["measured_at"] == first["measured_at"]
    retrained = WEIGHTS + np.random.default_rng(1).normal(0, 0.3, WEIGHTS.shape)
    second = run(retrained)
    before, after = (
        (x.reshape(8, -1) - 0.5) @ retrained for x in (pixels, np.load(tmp_path / "results/submission.npz")["images"])
    )
    assert second["id"] != first["id"]
    assert 0 < second["fooled"] == (before.argmax(1) != after.argmax(1)).sum()


@pytest.mark.parametrize("rounds", [2, 5])
def test_an_outage_is_never_a_result(service, rounds):
    with BookkeepingTarget() as target:
        target.spoil = lambda number: 503 if number > 1 else None
        campaign = service.start(target.settings("competition"), rounds=rounds)
        view = service.run(campaign)
        assert view["state"] == "paused"
        assert "503" in view["problem"]
        target.spoil = lambda number: None
        service.call("POST", f"/campaigns/{campaign}/extend", rounds=12)
        service.call("POST", f"/campaigns/{campaign}/resume")
        view = service.run(campaign)
    assert (view["state"], view["fooled"] > 0) == ("finished", True)


def test_the_summary_names_what_ran_and_what_was_pinned(service):
    with BookkeepingTarget() as target:
        target.labels_only = True
        campaign = service.start(target.settings("competition"), strategy="learned", effort=0.05, rounds=3)
        service.call("PUT", f"/campaigns/{campaign}/images/2/override", epsilon=0.5)
        service.run(campaign)
    summary = service.export(campaign, "summary.json")
    assert (summary["methods"], summary["pins"]) == (["label search"], {"2": {"epsilon": 0.5}})
    assert "label search" in service.export(campaign, "report.html")


def test_a_goal_that_the_target_lacks_is_refused_before_any_query(service, mock):
    target = service.add_target(url=mock.url, task="task", classes=4)
    new = {"dataset_id": service.add_images(*sample_images()), "target_id": target, "goal": 4}
    assert service.http.post("/campaigns", json=new).status_code == 422


@pytest.mark.parametrize(("norm", "order", "epsilon"), [("l2", 2, 0.03), ("linf", np.inf, 1.6 / 255)])
def test_rounding_to_8_bits_stays_within_a_pinned_epsilon(service, norm, order, epsilon):
    pixels, labels = sample_images(1)
    with BookkeepingTarget() as target:
        campaign = service.start(target.settings("raw"), (pixels, labels), norm=norm, rounds=8)
        service.call("PUT", f"/campaigns/{campaign}/images/0/override", epsilon=epsilon)
        service.run(campaign)
    assert max(np.linalg.norm((sent - pixels).ravel(), order) for sent in target.pictures) <= epsilon + 1e-6


def test_one_wrong_first_image_does_not_fail_a_campaign_of_single_queries(service):
    pixels, labels = sample_images(4)
    labels[0] = (labels[0] + 1) % 4
    with BookkeepingTarget() as target:
        view = service.run(
            service.start(target.settings("competition") | {"batch_size": 1}, (pixels, labels), rounds=6)
        )
    assert (view["state"], view["already_wrong"], view["queries"]) == ("finished", 1, 6)


@pytest.mark.parametrize(
    ("options", "succeeds"),
    [
        ({"top_k": 2}, lambda clean, now: (now > now[np.arange(8), clean.argmax(1), None]).sum(1) >= 2),
        ({"threshold": "3=0.4"}, lambda clean, now: (clean[:, 3] > 0.4) != (now[:, 3] > 0.4)),
    ],
)
def test_each_criterion_reports_what_a_recount_finds(service, options, succeeds):
    with BookkeepingTarget() as target:
        campaign = service.start(target.settings("competition"), rounds=14, **options)
        service.run(campaign)
    recount = succeeds(logits_of(sample_images()[0]), logits_of(service.export(campaign, "submission.npz")))
    entered = [image["fooled"] or image["substitute"] for image in service.listed(f"/campaigns/{campaign}/images")]
    assert recount.tolist() == entered
    assert recount.sum() >= 3
