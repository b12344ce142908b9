"""Calibration, on evidence drawn from known distributions."""

from dataclasses import replace
from statistics import mean

import torch

from redloop_models.forensics.attribution import summarise
from redloop_models.forensics.attribution.calibration import calibrate, verdicts_out_of_fold, without_idle_autoencoders
from redloop_models.forensics.attribution.rules import NO_GATE, ClassEvidence

CLASSES, LABELS = ["a", "b"], ["a", "b", "outlier"]


def draw(seed, *, signal_gap=0.0, logit_gap=0.0, distance_gap=0.0, match_gap=0.0, count=60, autoencoders=1):
    """Unit noise. Class a's autoencoder has a second signal that is lower by the gap for a's pictures."""
    torch.manual_seed(seed)
    targets = torch.arange(3).repeat_interleave(count)
    own = torch.eye(3)[targets]
    signals = torch.randn(len(targets), 1, 3)
    signals[:, 0, 1] -= signal_gap * own[:, 0]
    logits, distances = torch.randn_like(own) + logit_gap * own, (torch.randn_like(own) - distance_gap * own)[:, :2]
    matches = torch.randn(len(targets), 2) + match_gap * own[:, :1] * torch.tensor([1, 0])  # only a has cells
    twice = [each[:, None].expand(-1, 2, -1) for each in (logits, distances)]
    return ClassEvidence(signals[:, :autoencoders], *twice, matches), targets, targets >= 0


def judged(**gaps):
    rules = calibrate(CLASSES, ["a"], *draw(0, count=300, **gaps))
    evidence, targets, _ = draw(1, count=200, **gaps)
    return rules, summarise([LABELS[target] for target in targets], rules.decide([""] * len(targets), evidence))


def test_only_a_signal_that_stands_clear_gates():
    rules, summary = judged(signal_gap=10)
    assert (rules.gates > NO_GATE).tolist() == [[False, True, False]]
    assert summary["by_stage"]["autoencoder"] > 170
    assert summary["by_class"]["a"]["fpr"] == 0


def test_a_signal_that_overlaps_is_a_feature():
    rules, summary = judged(signal_gap=2, logit_gap=2)
    assert (rules.gates == NO_GATE).all()
    with_it, without = summary["by_class"]["a"], judged(logit_gap=2)[1]["by_class"]["a"]
    assert with_it["tpr"] > max(0.35, without["tpr"] + 0.15) and with_it["fpr"] < 0.01


def test_distance_rejects_what_the_classifier_is_sure_of():
    rules = calibrate(CLASSES, ["a"], *draw(0, logit_gap=10, distance_gap=10))
    close, distant = [0.0, -10], [0.0, 0]
    distances = torch.tensor([[close, close], [close, distant], [distant, close]])
    sure = ClassEvidence(torch.zeros(3, 1, 3), torch.tensor([0.0, 10, 0]).expand(3, 2, 3), distances, torch.zeros(3, 2))
    near, far, far_by_features = rules.decide([""] * 3, sure)
    assert far_by_features.stage == "distance"
    assert (near.label, near.stage, far.label, far.stage) == ("b", "classifier", "outlier", "distance")
    assert near.score > 0.9 > 0.1 > far.score


def test_a_strange_picture_needs_more_confidence_than_an_ordinary_one():
    rules = calibrate(CLASSES, [], *draw(0, logit_gap=10, distance_gap=10, autoencoders=0))
    rules.trust, rules.bias = torch.tensor([1.0, 0]), torch.zeros(3)
    rules.min_confidence[:], rules.max_strangeness[:] = 0.9, 3.5

    def label(log_odds, strangeness):
        distances = (rules.usual + strangeness * rules.spread).view(1, 2, 2)
        logits = torch.tensor([log_odds, 0, -20]).expand(1, 2, 3)
        return rules.decide([""], ClassEvidence(torch.zeros(1, 0, 3), logits, distances, torch.zeros(1, 2)))[0].label

    assert [label(3.0, 0), label(3.0, 3), label(6.0, 3)] == ["a", "outlier", "a"]


def share_named(rules, label, evidence):
    return mean(verdict.label == label for verdict in rules.decide([""] * len(evidence.logits), evidence))


def test_a_source_that_drifts_towards_a_rival_is_not_given_its_name():
    def two_classes(seed):
        evidence, targets, typical = draw(seed, logit_gap=3, count=300, autoencoders=0)
        known = targets < 2
        return (
            replace(evidence, logits=evidence.logits - torch.tensor([0, 0, 20]))[known],
            targets[known],
            typical[known],
        )

    rules, (evidence, targets, _) = calibrate(CLASSES, [], *two_classes(0)), two_classes(1)
    drifted = replace(evidence, logits=evidence.logits + torch.tensor([0, 1.7, 0]))[targets == 0]
    assert (drifted.logits[:, 0].argmax(1) == 1).float().mean() > 0.15
    assert share_named(rules, "b", drifted) <= 0.05
    assert share_named(rules, "b", evidence[targets == 1]) > 0.7


def test_cells_speak_for_their_class_and_their_absence_for_no_other():
    evidence, targets, _ = draw(1, logit_gap=2, match_gap=8, count=200, autoencoders=0)
    rules = calibrate(CLASSES, [], *draw(0, logit_gap=2, match_gap=8, count=200, autoencoders=0))
    assert (rules.match_weights > 0).tolist() == [True, False]
    own = evidence[targets == 0]
    wiped = replace(own, matches=torch.zeros_like(own.matches))
    assert share_named(rules, "a", own) > 0.9 > 0.4 > share_named(rules, "a", wiped)
    assert share_named(rules, "b", wiped) == 0
    # Once resizing has taken the cells, the class that never had any still needs the wider margin.
    resized = draw(2, logit_gap=2, count=200, autoencoders=0)
    alone, told = (calibrate(CLASSES, [], *resized, lossless=each) for each in (None, rules))
    assert (told.min_margins > alone.min_margins).nonzero().tolist() == [[1, 0]]


def test_held_out_figures_find_no_skill_in_noise():
    evidence, targets, typical = draw(0)
    verdicts = verdicts_out_of_fold(CLASSES, ["a"], evidence, targets, typical, lambda share: None)
    assert [verdict.name for verdict in verdicts] == [str(row) for row in range(len(targets))]
    assert summarise([LABELS[target] for target in targets], verdicts)["score"] < 0.22  # guessing gives 1 / 6 at best


def test_an_autoencoder_is_run_only_if_its_signals_tell_something():
    generator, targets = torch.Generator().manual_seed(0), torch.arange(3).repeat_interleave(30)
    signals = torch.randn(90, 2, 3, generator=generator)
    signals[targets == 1, 1] -= 1.5  # too little for a gate, and the classifiers cannot tell this class from outliers
    logits = 8 * torch.tensor([[1.0, 0, 0], [0, 1, 1], [0, 1, 1]])[targets, None].expand(-1, 2, -1)
    evidence, lesson = (
        ClassEvidence(signals, logits, torch.zeros(90, 2, 2), torch.zeros(90, 2)),
        (targets, torch.ones(90, dtype=torch.bool)),
    )
    classes = owners = ["a", "b"]
    rules = calibrate(
        classes, owners, without_idle_autoencoders(classes, owners, evidence, *lesson, lambda _: None), *lesson
    )
    assert [rules.heeds(0), rules.heeds(1)] == [False, True]
