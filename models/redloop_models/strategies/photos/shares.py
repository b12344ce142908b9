"""How the slots that are left are shared among the images."""

import math

import numpy as np

from redloop_models.core.history import History
from redloop_models.strategies.spending import aims, deserving, round_size

HELD = 128  # images whose stage is kept in memory, at about 3 MB each
_AHEAD = 1e6
_FAVOUR = 0.7  # the power of its distance that an image's slots grow with
_FEWEST = 5  # answers that it takes to find any image's boundary
_PACE = 48  # answers after which an image gets one more slot a round


def closing_slots(history: History) -> int:
    """That an image needs at the end, to close in on the boundary along its best direction."""
    return 4 if history.labels_only else 2


def shares(history: History) -> np.ndarray:
    """N: the slots that each image can still expect. Those with the largest distance have the most to lose."""
    able, aim = deserving(history), aims(history)
    distance, fooled = history.best_norm / history.diagonals, np.isfinite(history.best_norm)
    if not able.any():
        return np.zeros(len(able))
    typical = np.median(distance[able & fooled]) if (able & fooled).any() else 1
    worth = np.clip(distance / max(typical, 1e-12), 0.1, 6) ** _FAVOUR
    # Against a radius, it is the image that is nearly inside which can change the count.
    against_radius = fooled & np.isfinite(aim) & (aim > 0)
    worth[against_radius] = np.maximum(aim[against_radius] / history.best_norm[against_radius], 0.1)
    worth, spent = np.where(able, worth, 0), history.answers
    least = np.where(able, np.maximum(_FEWEST - spent, closing_slots(history) + ~fooled), 0)
    if least.sum() >= history.slots_left:
        return least * history.slots_left / least.sum()
    low, high = 0.0, (history.slots_left + spent.max()) / worth[able].min()
    for _ in range(50):
        level = (low + high) / 2
        enough = np.maximum(level * worth - spent, least).sum() >= history.slots_left
        low, high = (low, level) if enough else (level, high)
    return np.maximum(high * worth - spent, least)


def allot(
    history: History, share: np.ndarray, slots: int, *, stages: np.ndarray, served: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """N each: an image's slots in this round, and the rounds in which it can still expect one, this one included.

    `stages` counts each image's stages so far, and `served` is the round of its last slot.
    """
    allowance, closing = history.allowance, closing_slots(history)
    scarce = round_size(history, allowance.width + 1) > allowance.width
    rounds = math.ceil(history.slots_left / allowance.width) if scarce else math.inf
    unfooled, turns = ~np.isfinite(history.best_norm), np.minimum(share, rounds)
    # Every image keeps its closing slots to the end, since until then its share may change.
    ending = rounds <= closing or share.max() < closing + 0.5
    urgent = (share > 0) & (ending | unfooled | (history.answers < _FEWEST))
    spare = share if ending else np.where(urgent | (share >= closing + 0.5), np.maximum(share - closing, 0.5), 0)
    if not ending:  # images whose gradients are in memory finish their stage before others begin
        spare[np.argsort(np.where(spare > 0, stages, np.inf), kind="stable")[max(HELD, slots) :]] = 0
    # Unless rounds are scarce, each answer is heard before the image's next candidate is made.
    paced = np.minimum(np.ceil(spare), 1 if ending else 1 + history.answers // _PACE)
    most = np.where(spare > 0, np.inf if scarce else paced, 0)
    # An urgent image's first slot goes before any other, and the longest wait before the shorter.
    first = urgent * _AHEAD * (1 + history.rounds_spent - served + unfooled * _AHEAD)
    counts = np.zeros(len(share), np.int64)
    for _ in range(min(round_size(history, slots), history.slots_left)):
        claim = np.where(counts < most, spare / (counts + 0.5), -np.inf)
        if claim.max() < 0:
            break
        counts[(claim + first * (counts == 0)).argmax()] += 1
    return counts, turns
