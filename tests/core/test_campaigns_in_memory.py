"""Seeded campaigns of every shape, through the core alone."""

import random

import numpy as np
import pytest

from redloop_models.core.allowance import Allowance
from redloop_models.core.criteria import Misclassified, Threshold
from redloop_models.core.history import Task
from redloop_models.core.local import LocalCampaign
from redloop_models.core.outputs import Answers, OutputSpace
from redloop_models.core.pictures import Medium
from redloop_models.core.random_search import RandomSearch
from redloop_models.core.substitutes import Neighbours
from redloop_models.core.threat_models import DISTANCES
from support.target import SHAPE, logits_of, sample_images

STOCK = np.array([0, 0, 50, 0])


def campaign(count, *, norm="l2", medium=None, labelled=True, **allowance):
    pixels, labels = sample_images(count)
    task = Task(
        criterion=Misclassified(), threat_model=DISTANCES[norm], medium=medium or Medium(), shapes=[SHAPE] * count
    )
    known = labels.tolist() if labelled else None
    return LocalCampaign(RandomSearch(), task, list(pixels), Allowance(**allowance), labels=known), pixels, labels


def answers(logits, labels_only=False):
    rows = np.eye(4)[logits.argmax(1)] if labels_only else logits
    return Answers(rows.astype(np.float32), OutputSpace(kind="labels" if labels_only else "logits", classes=4))


def reported(history):
    return np.array([standing.best(history.consistency) is not None for standing in history.states])


@pytest.mark.parametrize("seed", range(40))
def test_whatever_is_lost_or_broken_the_budget_holds_and_what_counts_replays(seed):
    generator = random.Random(seed)
    count, norm, labels_only = generator.choice([1, 3, 8, 30]), generator.choice(list(DISTANCES)), seed % 3 == 0
    width = generator.choice([count, max(count // 2, 1)])
    limits = generator.choice([{"rounds": generator.randint(8, 30)}, {"rounds": None, "budget": count * 20 + seed}])
    medium = generator.choice([Medium(), Medium(True), Medium(True, 100)])
    local, pixels, labels = campaign(
        count,
        norm=norm,
        medium=medium,
        labelled=seed % 4 > 0,
        width=width,
        per_request=generator.choice([1, width]),
        **limits,
    )
    allowed, sent, stock = local.history.allowance.left, [], generator.randint(0, 12)

    def target(images):
        sent.append(len(images))
        logits = logits_of(images) + (len(sent) == stock) * STOCK
        reply = answers(logits, labels_only)
        reply.logits[[generator.random() < 0.1 for _ in images]] = np.nan
        return reply

    *_, history = local.run(target)
    examples, counted = np.stack([history.example(image) for image in range(count)]), reported(history)
    assert sum(sent) == history.allowance.asked <= allowed
    assert not history.consistency.changed
    assert (logits_of(examples).argmax(1) != labels)[counted].all()
    sizes = [DISTANCES[norm].measure(change) / history.diagonals[0] for change in examples - pixels]
    assert history.score == pytest.approx(np.where(counted, sizes, 1).mean())


@pytest.mark.parametrize("per_request", [1, 40])
@pytest.mark.parametrize("labels_only", [False, True])
def test_most_images_end_fooled_on_a_noisy_target_and_replay(per_request, labels_only):
    local, _, labels = campaign(40, width=40, per_request=per_request, rounds=24)
    noise = np.random.default_rng(0)

    def logits(images):
        return logits_of(images + noise.normal(0, 0.02, images.shape))

    *_, history = local.run(lambda images: answers(logits(images), labels_only))
    examples, counted = np.stack([history.example(image) for image in range(40)]), reported(history)
    assert history.noisy
    assert counted.mean() > 0.5
    assert np.mean([(logits(examples).argmax(1) != labels)[counted] for _ in range(30)]) >= 0.85


@pytest.mark.parametrize("per_request", [1, 12])
@pytest.mark.parametrize("seed", range(12))
def test_frequent_stock_replies_pass_neither_for_examples_nor_for_a_new_model(per_request, seed):
    local, _, labels = campaign(12, width=12, per_request=per_request, rounds=40)
    luck = random.Random(seed)
    *_, history = local.run(lambda images: answers(logits_of(images) + (luck.random() < 0.04) * STOCK))
    examples, counted = np.stack([history.example(image) for image in range(12)]), reported(history)
    assert not history.consistency.changed
    assert counted.mean() > 0.5
    assert (logits_of(examples).argmax(1) != labels)[counted].all()


@pytest.mark.parametrize(("count", "per_request"), [(1, 1), (3, 3), (12, 1), (12, 12)])
def test_a_new_model_is_noticed_after_a_break(count, per_request):
    local, _, _ = campaign(count, width=count, per_request=per_request, rounds=40)
    shift = np.zeros(4)
    for history in local.run(lambda images: answers(logits_of(images) + shift)):
        if history.rounds_spent == 15:
            history.consistency, shift[:] = history.consistency.after_break(0), (0.7, -0.7, 0.3, 0)
    assert history.consistency.changed
    assert history.rounds_spent < 30


def test_a_campaign_of_three_slots_tries_a_candidate():
    local, _, _ = campaign(1, width=1, per_request=1, rounds=3)
    *_, history = local.run(lambda images: answers(logits_of(images)))
    assert history.rows["norm"].any()


@pytest.mark.parametrize(("per_request", "share"), [(100, 0.055), (1, 0.1)])
def test_checks_take_few_of_a_steady_targets_slots(per_request, share):
    local, _, _ = campaign(100, width=100, per_request=per_request, rounds=24)
    *_, history = local.run(lambda images: answers(logits_of(images)))
    assert not history.noisy
    assert len(history) >= (1 - share) * 2400


@pytest.mark.parametrize("norm", list(DISTANCES))
@pytest.mark.parametrize("shape", [(1, 4, 4), (3, 9, 7)])
def test_substitutes_are_those_that_a_full_search_finds(norm, shape):
    generator, distance = np.random.default_rng(0), DISTANCES[norm]
    originals = (generator.random((30, *shape)) * 0.3 + generator.random((30, 1, 1, 1)) * 0.7).astype(np.float32)
    neighbours, found = Neighbours([shape] * 30, originals.__getitem__, distance), []
    for share in generator.random(100):
        pixels = (originals[0] + share * (originals[generator.integers(30)] - originals[0])).astype(np.float32)
        own = distance.measure(pixels - originals[0])
        found.append(neighbours.is_substitute(pixels, own, lambda images: images % 2 == 1))
        assert found[-1] == any(distance.measure(pixels - other) < own for other in originals[1::2])
    assert 10 < sum(found) < 90


def test_a_threshold_reads_one_tag_whatever_the_others_say():
    space = OutputSpace(kind="tags", classes=2, names=("animal", "dog"), certainty=1)
    criterion, shares = (
        Threshold("Animal", 0.3),
        np.array([[0.29, 0.01], [0.29, 0.99], [0.31, 0.99], [0.3, 0.5], [1, 1]]),
    )
    margins = criterion.margins(criterion.scores(np.log(shares).astype(np.float32), space), np.ones(5, int))
    assert np.sign(margins).tolist() == [1, 1, -1, 0, -1]
    assert margins[0] == margins[1]


def test_a_lone_score_beside_a_label_still_gives_a_margin_that_moves():
    space = OutputSpace(kind="top-k", classes=2, complete=False, certainty=1)
    logits = np.log(np.array([[0.99, np.nan], [0.6, np.nan], [np.nan, 0.4]], np.float32))
    margins = Misclassified().margins(Misclassified().scores(logits, space), np.zeros(3, int))
    assert margins[0] < margins[1] < 0 < margins[2]


def test_the_largest_picture_is_asked_first():
    pixels = [np.zeros((3, side, side), np.float32) for side in (8, 9, 20, 7)]
    shapes = [each.shape for each in pixels]
    task = Task(criterion=Misclassified(), threat_model=DISTANCES["l2"], medium=Medium(), shapes=shapes)
    slots = LocalCampaign(RandomSearch(), task, pixels, Allowance(width=2, per_request=1, rounds=9)).ask()
    assert [slot.image for slot in slots.values()] == [2, 0]
