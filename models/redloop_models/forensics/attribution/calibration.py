"""Set the rules from pictures that the classifier never trained on, for the most TPR / (1 + 5 FPR)."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from redloop_models.forensics.attribution.metric import FALSE_POSITIVE_COST, summarise
from redloop_models.forensics.attribution.rules import IDLE_VALUES, NO_GATE, ClassEvidence, Rules, measures_of
from redloop_models.forensics.interface import OUTLIER, PictureVerdict

_FOLDS = 5
_FEWEST_PICTURES = 10
_CLEAR = 3.0  # deviations away from other classes' pictures
# Resizing, or another decoder, takes away a generator's cells and fine traces. It then drifts to a class that has none.
_CLEAR_WITHOUT_CELLS = 4.0
_MIN_RECALL = 0.25
_MATCH_WORTH = 0.5  # of a deviation in how well the cells fit, in deviations of a lead
_WORTHWHILE = 0.005  # of the score
_WEIGHT_PENALTY = 1.0
_USUAL_TRUST = {2: (0.5, 1.0), 3: (0.25, 0.6, 0.6)}  # in the ConvNeXt and in each probe, by how many they are
# Held-out pictures may show no mistake at all, but other people's will, so a class needs a chance of 73% at least.
_LOG_ODDS = torch.linspace(1, 6, 21)
# Calibration never sees the next unknown generator, so the limit stays near the class even where no outlier presses.
_STRANGENESS = torch.linspace(1, 3.25, 10)
_LOG_ODDS_BLUR, _STRANGENESS_BLUR = 0.5, 0.2


def calibrate(
    classes: Sequence[str],
    owners: Sequence[str],
    evidence: ClassEvidence,
    targets: Tensor,
    typical: Tensor,
    *,
    lossless: Rules | None = None,
) -> Rules:
    """Targets index `classes`, and one past the last is an outlier. The `typical` rows show what is usual.

    For altered pictures, the rules for `lossless` ones tell which classes had cells to lose.
    """
    rules = Rules(classes, owners, classifiers=evidence.logits.shape[1])
    for autoencoder, owner in enumerate(rules.owners):
        signals = evidence.signals[:, autoencoder]
        rules.gates[autoencoder] = _gates(signals[targets == owner], signals[targets != owner])
    for index, (values, owner) in enumerate(zip(measures_of(evidence).T, rules.measure_owners, strict=True)):
        rules.usual[index], rules.spread[index] = _usual_and_spread(values[(targets == owner) & typical], values)
    logits = torch.empty_like(evidence.logits[:, 0])
    for fold in _folds(targets) if owners else ():
        _fuse(rules, evidence[~fold], targets[~fold])
        logits[fold] = rules.logits(evidence[fold])
    _fuse(rules, evidence, targets)
    # Without signals there are too few weights to overfit.
    logits = logits if owners else rules.logits(evidence)
    _heed_cells(rules, evidence.matches, targets)
    _set_margins(rules, logits, targets, (lossless or rules).match_weights > 0)
    _set_thresholds(rules, evidence, (logits + rules.credit(evidence)).softmax(1), targets)
    return rules


def verdicts_out_of_fold(
    classes: Sequence[str],
    owners: Sequence[str],
    evidence: ClassEvidence,
    targets: Tensor,
    typical: Tensor,
    progress: Callable[[float], None],
    *,
    lossless: Rules | None = None,
) -> list[PictureVerdict]:
    """Each picture's verdict under rules that were calibrated without it. It is named by its row."""
    verdicts: dict[int, PictureVerdict] = {}
    for fold in _folds(targets):
        progress(len(verdicts) / len(targets))
        rows = fold.nonzero()[:, 0].tolist()
        rules = calibrate(classes, owners, evidence[~fold], targets[~fold], typical[~fold], lossless=lossless)
        verdicts.update(zip(rows, rules.decide([str(row) for row in rows], evidence[fold]), strict=True))
    return [verdicts[row] for row in range(len(targets))]


def without_idle_autoencoders(
    classes: Sequence[str],
    owners: Sequence[str],
    evidence: ClassEvidence,
    targets: Tensor,
    typical: Tensor,
    progress: Callable[[float], None],
) -> ClassEvidence:
    """With zeros for the signals of each that gates nothing and adds nothing, since it would take most of the time."""
    truths = [[*classes, OUTLIER][target] for target in targets.tolist()]

    def score(tried: ClassEvidence) -> float:
        return summarise(truths, verdicts_out_of_fold(classes, owners, tried, targets, typical, progress))["score"]

    bar = score(evidence) - _WORTHWHILE if owners else 0
    for autoencoder, owner in enumerate(owners):
        signals, own = evidence.signals[:, autoencoder], targets == classes.index(owner)
        silenced = replace(evidence, signals=evidence.signals.index_fill(1, torch.tensor(autoencoder), 0))
        if (_gates(signals[own], signals[~own]) == NO_GATE).all() and score(silenced) >= bar:
            evidence = silenced
    return evidence


def _folds(targets: Tensor) -> list[Tensor]:
    """Masks that each take a run of every class, since neighbours often share a prompt."""
    folds = torch.empty_like(targets)
    for target in targets.unique():
        own = targets == target
        folds[own] = torch.arange(int(own.sum())) * _FOLDS // own.sum()
    return [folds == fold for fold in folds.unique()]


def _gates(own: Tensor, others: Tensor) -> Tensor:
    """A signal gates only if a quarter of the class lies well clear of all else. Otherwise it is just a feature."""
    if min(len(own), len(others)) < _FEWEST_PICTURES:
        return torch.full(own.shape[1:], NO_GATE)
    nearest = others.sort(0).values[: max(len(others) // 2, _FEWEST_PICTURES)]
    clear = torch.minimum(nearest[0], nearest.mean(0) - _CLEAR * nearest.std(0))
    gates = torch.minimum(clear, own.quantile(0.95, dim=0))
    return gates.where((own < gates).float().mean(0) >= _MIN_RECALL, NO_GATE)


def _usual_and_spread(own: Tensor, everyone: Tensor) -> tuple[Tensor, Tensor]:
    values = own if len(own) > 1 else everyone
    # Few pictures understate a spread.
    return values.mean(0), (values.std(0, correction=0) * (1 + 3 / len(values))).clamp(min=1e-3)


def _fuse(rules: Rules, evidence: ClassEvidence, targets: Tensor) -> None:
    """Logistic regression on the signals, on top of the logits, and drawn towards those alone."""
    signals = evidence.signals.flatten(1)
    mean = signals.sum(0) / max(len(signals), 1)
    deviation = ((signals - mean).square().sum(0) / max(len(signals), 1)).sqrt().clamp(min=1e-3)
    standard, usual_trust = (signals - mean) / deviation, torch.tensor(_USUAL_TRUST[len(rules.trust)])
    parameters = log_trust, weights, bias = [
        torch.zeros_like(like, requires_grad=True) for like in (rules.trust, rules.signal_weights, rules.bias)
    ]
    optimiser = torch.optim.LBFGS(parameters, max_iter=30, tolerance_change=1e-4, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        logits = log_trust.exp() * usual_trust @ evidence.logits + standard @ weights + bias
        penalty = _WEIGHT_PENALTY / 2 * sum(parameter.square().sum() for parameter in parameters)
        total = functional.cross_entropy(logits, targets, reduction="sum") + penalty
        total.backward()
        return total.detach()

    optimiser.step(loss)
    rules.trust = log_trust.detach().exp() * usual_trust
    rules.signal_weights = weights.detach() / deviation[:, None]
    rules.bias = bias.detach() - mean @ rules.signal_weights


def _heed_cells(rules: Rules, matches: Tensor, targets: Tensor) -> None:
    """Only for a class that shows them after this handling. Photos have none, and resizing moves them.

    The weights count deviations of chance, until `_set_margins` scales them to logits.
    """
    for index, match in enumerate(matches.T):
        own, others = match[targets == index], match[targets != index]
        if min(len(own), len(others)) >= _FEWEST_PICTURES:
            rules.chance_match[index], deviation = _usual_and_spread(others, others)
            if (own > rules.chance_match[index] + _CLEAR * deviation).float().mean() >= _MIN_RECALL:
                rules.match_weights[index] = 1 / deviation


def _set_margins(rules: Rules, logits: Tensor, targets: Tensor, has_cells: Tensor) -> None:
    """A name must rule out every rival: the lead over it lies far beyond what that rival's own pictures give.

    Counting mistakes would not do. Held-out pictures share a source with the fitted ones and show next to none, while
    another source moves a whole class by a deviation or two.
    """
    has_cells, spreads = functional.pad(has_cells, (0, 1)), torch.full_like(rules.min_margins, torch.nan)
    for rival in targets.unique().tolist():
        leads = logits[:, :-1] - logits[:, rival, None]
        usual, spreads[:, rival] = _usual_and_spread(leads[targets == rival], leads)
        clear = torch.where(has_cells[rival] & ~has_cells[:-1], _CLEAR_WITHOUT_CELLS, _CLEAR)
        rules.min_margins[:, rival] = usual + clear * spreads[:, rival]
    rules.min_margins.masked_fill_(spreads.fill_diagonal_(torch.nan).isnan(), IDLE_VALUES["min_margins"])
    rules.match_weights *= _MATCH_WORTH * spreads.nanmean(1).nan_to_num(0)


def _set_thresholds(rules: Rules, evidence: ClassEvidence, probabilities: Tensor, targets: Tensor) -> None:
    """A class's term of the score depends on its own two thresholds alone, so each class is searched by itself."""
    gated_as = torch.tensor([*rules.owners, -1])[rules.first_gate(evidence.signals)]
    best, from_each = probabilities[:, :-1].argmax(1), rules.strangeness(evidence)
    confidence = rules.confidence(probabilities, from_each).gather(1, best[:, None])
    # Blurred counts put a threshold in the middle of a gap, and not against one lucky picture.
    confident = ((confidence.logit(1e-6) - _LOG_ODDS) / _LOG_ODDS_BLUR).sigmoid()
    for index, strangeness in enumerate(from_each.T):
        near = ((_STRANGENESS - strangeness[:, None]) / _STRANGENESS_BLUR).sigmoid()
        accepted = confident[:, :, None] * near[:, None, :] * ((best == index) & (gated_as < 0))[:, None, None]
        accepted[gated_as == index] = 1
        tpr, fpr = (accepted[rows].sum(0) / rows.sum().clamp(min=1) for rows in (targets == index, targets != index))
        row, column = divmod(int((tpr / (1 + FALSE_POSITIVE_COST * fpr)).argmax()), len(_STRANGENESS))
        rules.min_confidence[index], rules.max_strangeness[index] = _LOG_ODDS[row].sigmoid(), _STRANGENESS[column]
