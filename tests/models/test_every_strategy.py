"""What holds whichever strategy fills the rounds: the norm, the criterion, the radii, substitutes and noise."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

from models.toy_campaigns import coarse_surrogate, distances, excess, fooled, play, toy_case
from redloop_models.core.criteria import OutOfTopK, Threshold
from redloop_models.strategies import make_strategy

SCORED = ["learned", "lock-and-ram", "white-box"]
every_method = pytest.mark.parametrize("method", [*SCORED, "labels"])


def campaign(method, target, images, labels, **options):
    surrogates = {"lock-and-ram": [coarse_surrogate()], "white-box": [target]}.get(method, [])
    name, effort = "learned" if method == "labels" else method, 0.05 if method == "learned" else 1

    def build():
        return make_strategy(name, surrogates=surrogates, effort=effort)

    return play(build, target, images, labels, labels_only=method == "labels", **options)


def test_the_names_are_listed_without_torch_and_an_unknown_one_is_refused():
    code = "import sys, redloop_models.core.strategies as s; assert 'learned' in s.STRATEGIES; assert 'torch' not in sys.modules"  # noqa: E501
    subprocess.run([sys.executable, "-c", code], check=True)
    with pytest.raises(ValueError, match="no strategy called 'lerned'"):
        make_strategy("lerned")


@pytest.mark.parametrize(("method", "most"), [("learned", 1.25), ("lock-and-ram", 1.3), ("white-box", 1.02)])
def test_the_search_is_in_l_infinity(method, most):
    target, images, labels = toy_case(count=10)
    assert 0.999 < excess(campaign(method, target, images, labels, norm="linf", rounds=16), target) < most


def test_the_label_search_tries_the_corners_of_the_cube():
    target, images, labels = toy_case()
    history = campaign("labels", target, images, labels, norm="linf", rounds=8)
    sizes = np.abs(history.candidate(history.rows_of(0)[1]) - history.original(0))
    assert np.median(sizes) == pytest.approx(sizes.max())


@every_method
def test_eight_bit_examples_in_l_infinity_are_whole_levels_and_fool_the_target(method):
    target, images, _ = toy_case()
    images = (images * 255).round() / 255
    labels = target(images).argmax(1)
    history = campaign(method, target, images, labels, norm="linf", eight_bit=True, rounds=12)
    assert (target((history.best * 255).round() / 255).argmax(1) != labels).all()
    assert history.distances * 255 == pytest.approx((history.distances * 255).round(), abs=1e-3)


@pytest.mark.parametrize("method", SCORED)
def test_the_label_is_pushed_out_of_the_top_three(method):
    target, images, labels = toy_case(classes=8)
    history = campaign(method, target, images, labels, criterion=OutOfTopK(3))
    assert (target(history.best).topk(3).indices != labels[:, None]).all()
    assert history.best_norm.mean() < 2 * np.sort(distances(target, images, labels))[:, 2].mean()


@pytest.mark.parametrize("method", SCORED)
def test_a_score_crosses_its_threshold_from_either_side(method):
    target, images, labels = toy_case()
    lead = target(images)[:, 1] - 0.05
    assert lead.min() < 0 < lead.max()
    history = campaign(method, target, images, labels, criterion=Threshold("1", 0.05))
    assert ((target(history.best)[:, 1] - 0.05) * lead < 0).all()
    slope = torch.autograd.functional.jacobian(target, images[:1])[0, 1].norm()
    assert history.best_norm.mean() < 1.5 * (lead.abs() / slope).mean()


@pytest.mark.parametrize("method", ["learned", "lock-and-ram", "labels"])
def test_with_a_radius_the_slots_go_to_the_images_that_still_stand(method):
    target, images, labels = toy_case(count=10)
    least = distances(target, images, labels, "linf").min(1)
    radius = float(np.sort(least)[6])
    history = campaign(method, target, images, labels, norm="linf", radii=[radius], rounds=12)
    broken = history.distances <= radius
    assert broken[least < (0.2 if method == "labels" else 0.6) * radius].all()
    assert history.answers[broken].mean() < 0.7 * history.answers[~broken].mean()
    assert history.rows["norm"].max() <= radius


def plateaus(boundary):
    """Two images, and a target that gives no hint before its boundary, which is that share of the way between them."""
    images = torch.tensor([0.1, 0.9]).view(2, 1, 1, 1).expand(2, 1, 4, 4)

    def target(batch):
        return nn.functional.one_hot((batch.mean((1, 2, 3)) > 0.1 + 0.8 * boundary).long(), 2).float()

    return target, images, torch.tensor([0, 1])


@pytest.mark.parametrize("method", ["learned", "labels"])
def test_another_picture_is_only_a_start_for_bisection(method):
    target, images, labels = plateaus(boundary=0.3)
    history = campaign(method, target, images, labels, rounds=20)
    assert fooled(history).tolist() == [True, False]
    assert history.distances[0] < 1.4 * 0.3 * 0.8
    assert history.distances[1] < 0.8  # a substitute, and not the other image itself


@pytest.mark.parametrize("method", ["learned", "labels"])
def test_a_short_targeted_campaign_ends_with_true_examples(method):
    target, images, labels = toy_case(count=24)
    history = campaign(method, target, images, labels, goals=(labels + 1) % 3, rounds=4)
    assert not history.rows["substitute"][history.rows["round"] == 4].any()
    assert fooled(history).mean() > 0.4


@pytest.mark.parametrize("method", ["learned", "lock-and-ram"])
def test_examples_against_a_noisy_target_fool_it_again(method):
    target, images, labels = toy_case(count=12)
    generator = torch.Generator().manual_seed(0)

    def noisy(batch):
        return target(batch + 0.02 * torch.randn(batch.shape, generator=generator))

    history = campaign(method, noisy, images, labels, rounds=24)
    counted = fooled(history)
    assert history.target.noisy
    assert counted.mean() > 0.75
    assert np.mean([(noisy(history.best).argmax(1) != labels).numpy()[counted] for _ in range(50)]) > 0.85
