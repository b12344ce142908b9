"""Rules for spending slots that the strategies share."""

import math

import numpy as np

from redloop_models.core.history import History

_INSIDE = 0.999  # of a radius, so that float32 does not carry a change past it
_FEWEST_ROUNDS = 40
_SHORT_WAIT = 1.0  # seconds


def aims(history: History) -> np.ndarray:
    """N: just inside the largest of the task's radii that holds no example yet; infinite where there is none."""
    radii = np.sort(np.asarray(history.task.radii, np.float64))
    # As `distances.within` counts.
    standing = np.searchsorted(radii * (1 + 1e-6) + 1e-7, history.best_norm)
    return np.concatenate([[np.inf], inside(history, radii)])[standing]


def inside(history: History, radii: np.ndarray) -> np.ndarray:
    """The longest changes that are sure to count as within these radii."""
    if counts_levels(history):
        return np.floor(radii * 255 + 1e-4) / 255
    return radii * _INSIDE


def counts_levels(history: History) -> bool:
    """Whether every distance is a whole number of 8-bit levels."""
    return history.task.medium.eight_bit and history.task.distance.name == "linf"


def improvable(history: History) -> np.ndarray:
    """N: open, and not yet at the least change that 8-bit pixels allow."""
    return history.open & (history.ramming | (history.best_norm > history.task.medium.eight_bit * 1.001 / 255))


def deserving(history: History) -> np.ndarray:
    """N: the images that can still change a robust accuracy. With no radii, or no such image, all that can improve."""
    able, aim = improvable(history), aims(history)
    undecided = able & np.isfinite(aim) & (aim > 0)
    return undecided if undecided.any() else able


def round_size(history: History, slots: int) -> int:
    """How many of `slots` to use. A small budget teaches more in many rounds, where those cost no further waiting."""
    allowance = history.allowance
    if allowance.rounds is not None or (allowance.per_request > 1 and allowance.seconds > _SHORT_WAIT):
        return slots
    return min(slots, max(int(deserving(history).sum()), math.ceil(allowance.total / _FEWEST_ROUNDS)))


def turns_left(history: History, slots: int) -> float:
    """How many more rounds each deserving image can expect a slot in, this one included."""
    allowance, images = history.allowance, int(deserving(history).sum())
    return history.slots_left / max(images, slots if allowance.rounds is None else allowance.width)
