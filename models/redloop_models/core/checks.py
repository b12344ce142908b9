"""Which slots of a round go to checking the target and confirming examples, and how many the strategy gets."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from redloop_models.core.grading import FEWEST_FOR_STOCK
from redloop_models.core.history import History
from redloop_models.core.observations import Purpose
from redloop_models.core.standing import Evidence

_ANSWERS_A_WITNESS = 50
_THOROUGH_FROM = 20  # answers an image. Below that, repeating every example costs a steady target over 3% of its score
_FEWEST_FOR_A_WITNESS = 6  # slots in all
_TURNS_AGAINST_NOISE = 6, 9  # with scores, and with labels only


@dataclass(frozen=True)
class Check:
    image: int
    purpose: Purpose
    evidence: Evidence


def plan_checks(history: History, slots: int) -> tuple[list[Check], int]:
    """The checks for a round with so many free slots, and how many of the rest may go to new candidates."""
    if not slots or not (history.open.any() or history.unconfirmed.any() or history.target.doubted):
        return [], slots
    allowance, target = history.allowance, history.target
    can_vouch = min(allowance.per_request, allowance.width) > 1 and not target.noisy
    vouching = can_vouch and (target.steady or not target.labels_only)
    thorough = not vouching or allowance.total >= _THOROUGH_FROM * len(history.open)
    owed = history.unrepeated if thorough else history.unconfirmed
    history.reserved = _reserve(history) if thorough else 0
    free = _affordable(history, slots, int(owed.sum())) if thorough else slots
    closing = free < min(slots, history.open.sum()) or not allowance.after(slots)

    checks = _trial(history, slots) if target.doubted else _witnesses(history, slots, closing=closing)
    wanted = owed > 0 if closing and (free < slots / 2 or not thorough) else history.due
    checks = _with_confirmations(history, checks, wanted, slots, thorough=thorough and closing)
    # A reply that is vouched for needs no later round.
    return checks, slots - len(checks) if vouching and (closing and checks) else min(free, slots - len(checks))


def last_checks(history: History, checks: list[Check], slots: int) -> list[Check]:
    """With all that is owed, for a strategy that has nothing more to try."""
    return _with_confirmations(history, checks, history.unrepeated > 0, slots, thorough=True)


def last_witness(history: History) -> list[Check]:
    """For a slot that is too late for a new candidate to be confirmed."""
    return list(islice(_old_pictures(history, examples_first=False), 1))


def trial_size(width: int, images: int) -> int:
    return min(3 if width >= 24 else 2, images)


def _turns(history: History) -> int:
    """That an image may need to have its last example confirmed."""
    if not history.target.noisy:
        return 1 + 2 * history.target.wariness * (history.allowance.per_request == 1)
    each = history.allowance.total // len(history.open)
    return max(min(_TURNS_AGAINST_NOISE[history.labels_only], each // 2), 2)


def _reserve(history: History) -> int:
    allowance = history.allowance
    reserve = _with_losses(history, _turns(history) * int(history.open.sum()))
    return reserve if allowance.rounds is None else math.ceil(reserve / allowance.width) * allowance.width


def _with_losses(history: History, slots: int) -> int:
    allowance = history.allowance
    return round(slots * min(allowance.asked / max(allowance.answered, 1), 2))


def _affordable(history: History, slots: int, owed: int) -> int:
    """The most new candidates that leave enough to confirm whatever they find."""
    turns, images = _turns(history), int(history.open.sum())
    for count in range(slots, 0, -1):
        if history.allowance.after(count) >= _with_losses(history, turns * min(images, owed + count)):
            return count
    return 0


def _with_confirmations(
    history: History, checks: list[Check], wanted: np.ndarray, slots: int, *, thorough: bool
) -> list[Check]:
    """Images with the least to report go first, and each has one slot before any has two."""
    images, taken = np.flatnonzero(wanted), {check.evidence.observation for check in checks}
    ordered = images[np.argsort(-history.distances[images], kind="stable")][:slots].tolist()
    owed = [_confirmations(history, image, thorough=thorough) for image in ordered]
    owed = [[check for check in own if check.evidence.observation not in taken] for own in owed]
    return [*checks, *(own[0] for own in owed if own), *(check for own in owed for check in own[1:])][:slots]


def _confirmations(history: History, image: int, *, thorough: bool) -> list[Check]:
    standing, target = history.standings[image], history.target
    checks = []
    if standing.clean is not None and standing.doubts_clean(target):
        checks.append(Check(image, Purpose.REPEAT, standing.clean))
    if (pending := standing.pending(target, thorough=thorough)) is None:
        return checks
    if standing.is_weak(pending, target):
        return [*checks, Check(image, Purpose.PUSH, pending)]
    # One more broken reply must not be enough.
    at_once = 1 if pending.suspect or (target.broken and history.allowance.per_request > 1) else 2
    return checks + [Check(image, Purpose.REPEAT, pending)] * max(
        min(standing.repeats_needed(pending, target), at_once), 1
    )


def _witnesses(history: History, slots: int, *, closing: bool) -> list[Check]:
    """Old pictures again, which show noise, a broken reply or a new model."""
    target, allowance = history.target, history.allowance
    if target.resumed and not (closing and history.unrepeated.sum() >= slots):
        examples = list(islice(_old_pictures(history), target.resumed - 1))
        return examples + list(islice(_old_pictures(history, examples_first=False, besides=examples), 1))
    if target.labels_only and not (target.steady or target.noisy):
        examples = [each for each in islice(_old_pictures(history), slots // 8 + 1) if each.evidence.norm]
        if examples and (slots > 1 or target.unchecked > 4):
            return examples
    # Where all examples get one class, only a clean picture can show that the last reply tells pictures apart.
    alike = closing and allowance.per_request > 1 and slots > 2 and np.ptp(history.references) == 0
    if target.checks and target.unchecked < _ANSWERS_A_WITNESS and not alike:
        return []
    if (closing and not alike and target.checks) or allowance.total < _FEWEST_FOR_A_WITNESS:
        return []
    count = 1 + (target.noisy or target.labels_only) * (slots // 40)
    return list(islice(_old_pictures(history, examples_first=target.checks % 2 == 1 and not alike), count))


def _trial(history: History, slots: int) -> list[Check]:
    target = history.target
    known = [(trial.image, observation) for observation, trial in target.trials.items()] or list(
        target.suspects.values()
    )[:1]
    found = [(image, history.standings[image].find(observation)) for image, observation in known]
    pictures = [Check(image, Purpose.TRIAL, evidence) for image, evidence in found if evidence is not None]
    for examples_first in (target.labels_only, target.labels_only or not target.accused, True):
        pictures += islice(_old_pictures(history, examples_first=examples_first, besides=pictures), 1)
    # Among so few images a stock reply cannot be told, and it must not give both answers.
    checks, apart = [], history.allowance.per_request > 1 and history.open.sum() < FEWEST_FOR_STOCK
    for each in pictures[: trial_size(history.allowance.width, len(pictures))]:
        if (trial := target.trials.get(each.evidence.observation)) and len(trial.new) > 1:
            continue
        checks += [Check(each.image, Purpose.TRIAL, each.evidence)] * (1 if trial or apart else 2)
    return checks[:slots]


def _old_pictures(history: History, *, examples_first: bool = True, besides: Sequence[Check] = ()) -> Iterator[Check]:
    """Each check starts at another image."""
    target, seen = history.target, {check.evidence.observation for check in besides}
    images = np.flatnonzero(history.answered & ~history.pinned_lock)
    images = images if len(images) else np.flatnonzero(history.answered)
    images = np.roll(images, -(target.checks + len(besides)))
    for examples in (examples_first, not examples_first):
        for image in map(int, images[history.best_row[images] >= 0] if examples else images):
            standing = history.standings[image]
            evidence = standing.lead(target) if examples else standing.clean
            if evidence is not None and evidence.observation not in seen:
                yield Check(image, Purpose.REPEAT, evidence)
