from dataclasses import replace

import pytest
import torch
from redloop_models.strategies.learned.pixels import realise
from safetensors.torch import load, save
from torch import nn

from models.toy_campaigns import Stored, coarse_surrogate, play, toy_case
from redloop_models.strategies import Overrides, Phase, craft_query, plan_query, run_locally
from redloop_models.strategies.learned import Learned
from redloop_models.strategies.learned import strategy as learned_strategy
from redloop_models.strategies.learned.replies import Replies
from redloop_models.surrogates import Surrogate


def quick(**options):
    return lambda: Learned(**{"effort": 0.1, "device": "cpu"} | options)


def distances(target, images, labels):
    """N x K: how far each class's boundary with the label is, which is exact for a linear target."""
    slopes = torch.autograd.functional.jacobian(target, images[:1])[0].flatten(1)
    logits = target(images)
    gaps = logits.gather(1, labels[:, None]) - logits
    return (gaps / (slopes[labels, None] - slopes).norm(dim=2)).nan_to_num(torch.inf)


def excess(history, target):
    return history.best_norm.mean() / distances(target, history.originals, history.labels).amin(1).mean()


def answered(history, kept):
    """The history with only some of its replies."""
    fields = ("image", "round", "candidates", "logits", "fooled")
    return replace(history, **{name: getattr(history, name)[kept] for name in fields})


@pytest.fixture(scope="module")
def campaign():
    target, images, labels = toy_case()
    return target, list(run_locally(Stored(quick()), target, images, labels, rounds=24))


def test_it_comes_close_to_a_linear_targets_optimum(campaign):
    target, histories = campaign
    assert 0.999 < excess(histories[-1], target) < 1.1


def test_every_image_is_fooled_by_round_six(campaign):
    assert campaign[1][5].best_norm.isfinite().all()


def test_the_fallback_fools_a_target_that_gives_no_hint():
    images = torch.tensor([0.1, 0.9]).view(2, 1, 1, 1).expand(2, 1, 4, 4)

    def flat(batch):
        return nn.functional.one_hot((batch.mean((1, 2, 3)) > 0.5).long(), 2).float()

    histories = list(run_locally(quick()(), flat, images, torch.tensor([0, 1]), rounds=6))
    assert not histories[4].fooled.any()
    assert histories[5].best_norm.isfinite().all()


def test_a_stored_state_gives_the_same_candidates_and_another_seed_others(campaign):
    history = campaign[1][6]
    state = quick()().plan(campaign[1][5], {}, 6).state

    def candidates(state, seed):
        plan = plan_query(quick(seed=seed)(), history, state, 6)
        return craft_query(quick(seed=seed)(), history, plan)

    assert torch.equal(candidates(state, 0), candidates(load(save(state)), 0))
    assert not torch.equal(candidates(state, 0), candidates(state, 1))


@pytest.mark.parametrize("scale", [1e-2, 250.0])
def test_the_scale_and_offset_of_logits_do_not_matter(scale):
    target, images, labels = toy_case()
    history = play(quick(), lambda batch: scale * (target(batch) + batch.mean((1, 2, 3))[:, None]), images, labels)
    assert excess(history, target) < 1.5


@pytest.mark.parametrize(
    ("count", "shape", "classes"), [(1, (3, 6, 6), 2), (3, (1, 5, 9), 3), (2, (3, 2, 2), 1000), (2, (1, 1, 4), 2)]
)
def test_any_count_shape_and_number_of_classes(count, shape, classes):
    target, images, labels = toy_case(count, shape, classes)
    assert excess(play(quick(), target, images, labels), target) < 1.6


def test_more_images_than_slots_take_turns():
    target, images, labels = toy_case(count=10)
    history = play(quick(), target, images, labels, rounds=16, batch_size=4)
    assert history.round.bincount().max() == 4
    assert history.best_norm.isfinite().all()


def test_spare_slots_go_to_different_candidates(campaign):
    history = campaign[1][8]
    for rounds_allowed in (24, 10):
        strategy, history = quick()(), replace(history, rounds_allowed=rounds_allowed)
        candidates = craft_query(strategy, history, plan_query(strategy, history, {}, 100))
        assert len(candidates.unique(dim=0)) == 100


def test_the_images_with_the_largest_norms_get_the_most_slots(campaign):
    history = campaign[1][-1]
    counts = history.image.bincount()
    assert counts[history.best_norm.argmax()] > counts[history.best_norm.argmin()]


def test_lost_replies_and_unanswered_images_are_survived(campaign):
    history = campaign[1][9]
    history = answered(
        history, (history.round != 10) & (history.image != 0) & ((history.image != 1) | (history.round == 1))
    )
    strategy = quick()()
    plan = plan_query(strategy, history, {}, 6)
    candidates = strategy.craft(history, replace(plan, image=plan.image[:-1]), slice(0, 5))
    assert sorted(plan.image.tolist())[:2] == [0, 1]
    assert candidates.isfinite().all()
    assert ((candidates - history.originals[plan.image[:-1]]).flatten(1).norm(dim=1) > 0).all()


def test_pins_are_honoured(campaign):
    target, histories = campaign
    pins = Overrides(
        phase=torch.tensor([Phase.LOCKED, Phase.RAM, -1, -1, -1, -1]),
        epsilon=torch.tensor([torch.nan, torch.nan, 0.01, 5, torch.nan, torch.nan]),
        kappa=torch.tensor([torch.nan, torch.nan, torch.nan, 0.2, torch.nan, torch.nan]),
    )
    strategy, history = quick()(), replace(histories[19], overrides=pins, rounds_allowed=50)
    plan = plan_query(strategy, history, {}, 30)
    candidates = craft_query(strategy, history, plan)
    assert 0 not in plan.image
    assert plan.phase[1] == Phase.RAM
    assert plan.epsilon[1] > history.best_norm[1]
    assert plan.epsilon[2] == pytest.approx(0.01)
    logits, label = target(candidates[plan.image == 3]), history.labels[3]
    margins = logits.index_fill(1, label, -torch.inf).amax(1) - logits[:, label]
    assert margins.mean() == pytest.approx(0.2, abs=0.05)


def test_a_targeted_campaign_reaches_its_goals():
    target, images, labels = toy_case()
    goals = (labels + 1) % 3
    history = play(quick(), target, images, labels, rounds=18, goals=goals)
    assert torch.equal(target(history.best).argmax(1), goals)
    assert history.best_norm.mean() < 1.6 * distances(target, images, labels).gather(1, goals[:, None]).mean()


def top_three(logits):
    return logits.where(logits >= logits.topk(3).values[:, -1:], torch.nan)


def saturating(logits):
    return (5 * logits).log_softmax(1).clamp(min=-7)


@pytest.mark.parametrize("reply", [top_three, saturating])
def test_replies_that_hide_classes_still_lead_near_the_optimum(reply):
    target, images, labels = toy_case(classes=8)
    assert excess(play(quick(), lambda batch: reply(target(batch)), images, labels, rounds=18), target) < 1.6


def test_saturated_and_missing_scores_are_bounds_and_not_values(campaign):
    logits = torch.tensor([[0, -9, -9], [0, -2, -9], [0, -3, torch.nan]])
    history = replace(answered(campaign[1][0], torch.arange(3)), logits=logits)
    assert Replies.of(history).known.tolist() == [[True, False, False], [True, True, False], [True, True, False]]


def test_classes_may_be_revealed_later(campaign):
    history = campaign[1][6]
    strategy = quick(surrogates=[coarse_surrogate()])()
    state = strategy.plan(campaign[1][5], {}, 6).state
    history = replace(history, logits=nn.functional.pad(history.logits, (0, 2), value=torch.nan))
    plan = strategy.plan(history, state, 6)
    assert len(plan.state["student0.average.head"]) == 5
    assert strategy.craft(history, plan, slice(0, 6)).isfinite().all()


def test_rounding_keeps_the_length_of_a_change_below_one_level():
    originals = torch.full((4, 500), 128 / 255)
    changes = torch.randn(4, 500, generator=torch.Generator().manual_seed(0)) * 0.2 / 255
    rounded = realise(originals, changes, eight_bit=True)
    assert torch.allclose(rounded * 255, (rounded * 255).round(), atol=1e-3)
    assert torch.allclose(rounded.norm(dim=1), changes.norm(dim=1), rtol=0.1)
    assert (nn.functional.cosine_similarity(rounded, changes) > 0.4).all()


def test_an_eight_bit_campaign_comes_near_the_optimum():
    target, images, _ = toy_case()
    images = (images * 255).round() / 255
    history = play(quick(), target, images, target(images).argmax(1), eight_bit=True)
    assert excess(history, target) < 1.6


def fine_case(side=12):
    """A linear target with too many pixels to learn in a few rounds, and a copy of it with its classes reordered."""
    generator = torch.Generator().manual_seed(0)
    slopes = torch.randn(4, 3 * side * side, generator=generator)
    slopes -= slopes.mean(1, keepdim=True)
    images = 0.5 + 0.05 * torch.randn(8, 3, side, side, generator=generator)
    body = nn.Sequential(nn.Flatten(), nn.Linear(slopes.shape[1], 4, bias=False).requires_grad_(False))
    body[1].weight.copy_(slopes.flip(0))
    head = nn.Linear(4, 4).requires_grad_(False)
    head.weight.copy_(torch.eye(4))

    def target(batch):
        return batch.flatten(1) @ slopes.T

    return target, images, target(images).argmax(1), Surrogate("twin", body, head, size=(side, side))


class Broken(nn.Module):
    def forward(self, features):
        return features * torch.nan


def test_a_good_surrogate_is_used_whatever_its_class_order_and_a_broken_one_spoils_nothing():
    target, images, labels, twin = fine_case()
    helped = play(quick(surrogates=[coarse_surrogate(Broken()), twin]), target, images, labels, rounds=10)
    assert excess(helped, target) < 1.3
    assert excess(play(quick(), target, images, labels, rounds=10), target) > 2


def test_large_images_get_pretrained_surrogates_and_small_ones_download_nothing(monkeypatch):
    target, images, labels, twin = fine_case(side=66)
    asked = []
    monkeypatch.setattr(learned_strategy, "load_timm", lambda name: asked.append(name) or twin)
    play(quick(), *toy_case(), rounds=4)
    assert not asked
    history = play(quick(effort=0.05), target, images[:2], labels[:2], rounds=7)
    assert set(asked) == set(learned_strategy.FOR_LARGE_IMAGES)
    assert history.best_norm.isfinite().all()


def test_progress_rises_and_can_cancel(campaign):
    shares = []
    quick()().plan(campaign[1][4], {}, 6, shares.append)
    assert shares == sorted(shares)
    assert 0 <= shares[0] < shares[-1] <= 1

    def cancel(share):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        quick()().plan(campaign[1][4], {}, 6, cancel)


def test_effort_must_be_positive():
    with pytest.raises(ValueError, match="effort"):
        Learned(effort=0)
