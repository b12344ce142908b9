from dataclasses import replace
from functools import partial

import pytest
import torch

from models.toy_campaigns import coarse_surrogate, play, toy_case
from redloop_models.solvers import Problem, minimum_norm
from redloop_models.solvers.geometry import lengths
from redloop_models.strategies import Overrides, Phase, craft_query, plan_query
from redloop_models.strategies.label_search import LabelSearch
from redloop_models.strategies.label_search.probit import fit_probit

build = partial(LabelSearch, device="cpu")
search = partial(play, labels_only=True)


def test_one_answer_gives_the_moments_of_a_half_normal():
    one = torch.ones(1, 1)
    posterior = fit_probit(one, torch.zeros(1), torch.tensor([True]), 1e-3, lambda: None)
    mean, variance = posterior.predict(one, one[0])
    assert float(mean) == pytest.approx((2 / torch.pi) ** 0.5, abs=0.01)
    assert float(variance) == pytest.approx(1 - 2 / torch.pi, abs=0.01)


def test_answers_on_both_sides_pin_a_value_down_even_if_two_disagree():
    thresholds = torch.tensor([-1.0, 0.2, 0.3, 0.4, 0.4, 0.5, 0.6, 2.0])
    above = torch.tensor([True, True, True, True, False, False, False, False])
    mean, variance = fit_probit(torch.ones(8, 8), thresholds, above, 0.05, lambda: None).predict(
        torch.ones(1, 8), torch.ones(1)
    )
    assert float(mean) == pytest.approx(0.4, abs=0.05)
    assert variance < 0.01


def test_labels_alone_come_within_a_small_factor_of_the_optimum_of_a_linear_target():
    target, images, labels = toy_case(count=10)
    optimum = lengths(minimum_norm(Problem(target, images, labels)).candidates - images)
    assert search(build, target, images, labels, rounds=24).best_norm.mean() < 2.5 * optimum.mean()


def test_a_surrogate_that_knows_the_target_helps():
    target, images, labels = toy_case(count=24)
    helped = search(partial(build, surrogates=[coarse_surrogate()]), target, images, labels, rounds=6)
    assert helped.score < search(build, target, images, labels, rounds=6).score


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ({"shape": (1, 4, 40)}, {}),
        ({"count": 1}, {}),
        ({"classes": 2}, {}),
        ({"classes": 1000}, {}),
        ({}, {"batch_size": 4}),
        ({}, {"eight_bit": True}),
    ],
    ids=str,
)
def test_every_image_is_fooled(case, options):
    assert search(build, *toy_case(**case), rounds=9, **options).best_norm.isfinite().all()


def test_goals_are_reached():
    target, images, labels = toy_case()
    goals = (labels + 1) % 3
    assert target(search(build, target, images, labels, goals=goals, rounds=8).best).argmax(1).equal(goals)


def test_an_image_that_no_noise_fools_falls_back_on_another_class():
    images = torch.rand(2, 3, 6, 6, generator=torch.Generator().manual_seed(0))

    def target(batch):
        is_second = (lengths(batch - images[1]) < 0.5).float()
        return torch.stack([1 - is_second, is_second], 1)

    assert search(build, target, images, torch.tensor([0, 1]), rounds=8).best_norm.isfinite().all()


def test_pins_are_obeyed_and_slices_equal_the_whole():
    pinned = Overrides(
        phase=torch.tensor([Phase.LOCKED, -1, -1]),
        epsilon=torch.tensor([torch.nan, 1e-3, torch.nan]),
        kappa=torch.full((3,), torch.nan),
    )
    history = replace(search(build, *toy_case(count=3), rounds=4), overrides=pinned)
    plan = plan_query(build(), history, {}, 100)
    whole = craft_query(build(), history, plan)
    assert set(plan.image.tolist()) == {1, 2}
    assert (lengths(whole[plan.image == 1] - history.originals[1]) <= 1.01e-3).all()
    assert whole[2:].equal(craft_query(build(), history, plan, slice(2, None)))
