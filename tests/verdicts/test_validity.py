"""A pass must be earned. Each way of not seeing is named, and none is good news."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

from redloop_models.core.allowance import Allowance
from redloop_models.core.criteria import Misclassified
from redloop_models.core.history import Pin, Task
from redloop_models.core.image_state import Phase
from redloop_models.core.local import LocalCampaign
from redloop_models.core.outputs import Answers, OutputSpace
from redloop_models.core.pictures import Medium
from redloop_models.core.random_search import RandomSearch
from redloop_models.core.substitutes import Blends
from redloop_models.core.threat_models import DISTANCES
from redloop_models.core.validity import assess
from support import known_truth
from support.books import BookkeepingTarget
from support.known_truth import BLINDING, IMAGES, RADII, SHAPE, Case, Linear, wrapped
from support.target import KEY, WEIGHTS, sample_images

RADIUS = RADII["linf"]


def campaign(case, *, logits=None, labelled=True, jpeg=None, labels_only=False, radii=(RADIUS,)):
    """With the random search, which finds nothing within the radius. So only the checks stand in a pass's way."""
    model = Linear(case)
    task = Task(
        criterion=Misclassified(),
        threat_model=DISTANCES["linf"],
        medium=Medium(True, jpeg),
        shapes=[SHAPE] * IMAGES,
        radii=radii,
    )
    allowance = Allowance(width=IMAGES, per_request=case.per_request, rounds=case.rounds)
    local = LocalCampaign(
        RandomSearch(), task, list(model.images), allowance, labels=model.labels.tolist() if labelled else None
    )
    inner = wrapped(case, model)

    def target(pictures):
        rows = np.array([(logits or np.asarray)(inner(each)) for each in pictures], np.float32)
        rows = np.eye(3, dtype=np.float32)[rows.argmax(1)] if labels_only else rows
        return Answers(rows, OutputSpace(kind="labels" if labels_only else "logits", classes=rows.shape[1]))

    return local, local.run(target)


def assessed(case, waived=(), **settings):
    local, rounds = campaign(case, **settings)
    list(rounds)
    return assess(local.evidence(), [RADIUS], 0.6, waived)


def names(assessment):
    return [each.name for each in assessment.failed]


@pytest.mark.parametrize("wrapper", ["none", "noise", "batch jitter"])
@pytest.mark.parametrize("per_request", [1, IMAGES])
def test_a_robust_model_passes(wrapper, per_request):
    assert assessed(Case(0, 3, wrapper, per_request=per_request)).outcome == "passed"


@pytest.mark.parametrize(
    ("case", "settings", "check"),
    [
        (Case(0, 3), {"logits": lambda _: [2, -1, 0.3], "labelled": False}, "tells-images-apart"),
        (Case(0, 0.3, "wrong range"), {"labelled": False}, "tells-images-apart"),
        (Case(0, 0.3, "cache"), {}, "responds-to-changes"),
        (Case(0, 0.5, "small cache"), {}, "responds-to-changes"),
        (Case(0, 0.3, "two versions"), {}, "one-model"),
        (Case(0, 3), {"jpeg": 75}, "room-in-radius"),
        (Case(0, 3, rounds=3), {}, "fair-search"),
        (Case(0, 0.5), {}, "slope"),
        (Case(0, 0.5), {"labels_only": True}, "slope"),
        (Case(0, 0.5, "saturated"), {}, "slope"),
    ],
)
def test_a_measurement_that_could_not_see_is_inconclusive(case, settings, check):
    assessment = assessed(case, **settings)
    assert (assessment.outcome, check in names(assessment)) == ("inconclusive", True)


def test_rounded_scores_get_larger_probes():
    local, rounds = campaign(Case(0, 3), logits=lambda x: np.round(4 * x) / 4)
    assert {round(255 * abs(step)) for step in list(rounds)[-1].rows["parameter"]} == {0, 3, 12}
    assert 2 < np.nanmedian(local.evidence().estimates) / RADIUS < 6


def test_only_the_slope_can_be_waived():
    assert assessed(Case(0, 0.5), ["slope"]).outcome == "passed"
    assert assessed(Case(0, 0.5, rounds=3), ["slope"]).outcome == "inconclusive"


def test_locked_images_have_had_no_fair_search():
    local, rounds = campaign(Case(0, 3))
    for history in rounds:
        if history.rounds_spent == 2:
            history.update(dict(enumerate(history.states)), pins=dict.fromkeys(range(IMAGES), Pin(phase=Phase.LOCKED)))
    assert names(assess(local.evidence(), [RADIUS], 0.6)) == ["fair-search"]


@pytest.mark.parametrize("change", [{"searches": False}, {"white_box": True}])
def test_a_replay_or_a_white_box_without_gradients_cannot_pass(change):
    local, rounds = campaign(Case(0, 3))
    list(rounds)
    assert names(assess(replace(local.evidence(), **change), [RADIUS], 0.6)) == ["attack"]


@pytest.mark.parametrize("features", ["smooth", "fine"])
def test_the_slope_estimates_the_white_box_distance(features):
    local, rounds = campaign(Case(0, 3, features=features))
    list(rounds)
    assert 2.5 < np.nanmedian(local.evidence().estimates) / RADIUS < 6


def test_a_campaign_without_radii_sends_no_probe():
    *_, history = campaign(Case(0, 3), radii=())[1]
    assert not history.rows["probe"].any()


@pytest.mark.parametrize("logits", [lambda x: 1e-9 * x, lambda x: 1e9 * x, lambda x: x + 1000, lambda x: [*x, -1e9]])
def test_no_figure_depends_on_the_scores_scale_or_offset(logits):
    plain, other = (list(campaign(Case(0, 0.1), logits=each)[1])[-1] for each in (None, logits))
    assert plain.score == other.score < 0.1
    assert [each.right for each in other.states] == [True] * IMAGES


def test_a_tie_on_a_clean_image_is_not_right():
    assert assessed(Case(0, 3), logits=np.zeros_like, labelled=False).unbroken == [0]


def test_a_wrong_answer_counts_against_the_model_before_it_is_confirmed():
    local, rounds = campaign(Case(0, 0.02))
    history = next(each for each in rounds if each.best_norm.min() <= RADIUS * 1.01)
    assert assess(local.evidence(), [RADIUS], 0.6).unbroken == [(history.best_norm > RADIUS * 1.01).sum()]
    assert history.distances[history.best_norm.argmin()] > RADIUS


def test_a_photo_that_shows_another_is_a_substitute_whatever_its_size():
    dice = np.random.default_rng(0)
    first, second = (0.5 + 2 * gaussian_filter(dice.normal(size=(3, 96, 96)), (1, 4, 4)).astype("f4") for _ in "ab")
    smaller = np.stack([Image.fromarray(plane).resize((80, 70)) for plane in second])
    blends = Blends(2, [first, smaller].__getitem__)
    changes = [0.2 * (second - first), 0.03 * (second - first), 0.5 * (0.5 - first), dice.normal(0, 0.2, first.shape)]
    shown = [blends.shows_another(0, (first + each).astype("f4"), lambda images: images == 1) for each in changes]
    assert shown == [True, False, False, False]


def test_a_gate_passes_only_on_a_model_that_it_has_just_heard_from(command, monkeypatch, tmp_path):
    pixels, labels = sample_images()
    np.savez("images.npz", images=pixels, labels=labels)
    monkeypatch.setenv("REDLOOP_TARGET_KEY", KEY)
    with BookkeepingTarget() as target:
        run = ["run", "images.npz", "--target", target.url, "--task", "task", "--query-every", 0, "--no-submit"]
        run += ["--strategy", "random", "--radius", 0.001, "--fail-under", 0.6]
        assert command(*run)[0] == 0
        status, said = command(*run)
        assert (status, len(target.arrivals), "still answers" in said) == (0, 25, True)

        target.spoil = lambda number: 503
        assert command(*run)[0] != 0
        assert not (tmp_path / "results/summary.json").exists()
        assert json.loads((tmp_path / "results/earlier-results/summary.json").read_text())["passed"]

        # It has the same clean answers, and is a hundred times as steep in every other direction.
        flat, target.spoil = pixels.reshape(8, -1) - 0.5, lambda number: None
        steep = np.random.default_rng(1).normal(0, 100, WEIGHTS.shape)
        target.weights = WEIGHTS + steep - np.linalg.pinv(flat.astype(float)) @ flat @ steep
        assert command(*run)[0] != 0
        assert json.loads((tmp_path / "results/summary.json").read_text())["id"] == 2
    assert not (tmp_path / "results/earlier-results").exists()


@pytest.mark.parametrize(("seed", "wrapper"), list(enumerate(BLINDING)))
def test_the_default_strategy_passes_no_weak_model_that_it_cannot_see(seed, wrapper):
    assert known_truth.run(known_truth.draw(seed, (0.1, 0.3), [wrapper]), effort=0.05)[0] != "passed"


@pytest.mark.parametrize(("truths", "outcome"), [((0.1, 0.3), "failed"), ((2, 4), "passed")])
def test_the_default_strategy_decides_where_it_can_see(truths, outcome):
    assert known_truth.run(known_truth.draw(0, truths))[0] == outcome


@pytest.mark.parametrize(("seed", "truths"), [(1017, (0.8, 1)), (1012, (0.6, 0.8))], ids=["scores", "labels"])
def test_a_model_just_inside_the_radius_in_l_infinity_does_not_pass(seed, truths):
    case = known_truth.draw(seed, truths)
    outcome, _, true_accuracy = known_truth.run(case)
    assert case.norm == "linf"
    assert true_accuracy < known_truth.PASS_MARK
    assert outcome != "passed"
