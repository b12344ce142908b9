"""What an image tries when attacks on the model keep failing."""

import numpy as np

from redloop_models.core.history import History
from redloop_models.core.strategy import Plan
from redloop_models.strategies.fallback import Donors, bisect, blend, own_share

_FAR = 2.0  # a best example this many times as long as the model's solution is worth shortening on its own
_MISSES = 3
_WORTHWHILE = 0.85  # the most of a change that a bisection may keep


def rescue(history: History, plan: Plan, images: np.ndarray, turns: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """The model's changes, with some images' first one replaced by a blend or a bisection."""
    donors, last, changes = Donors(history), bool(plan.state["last"]), changes.copy()
    for slot in np.flatnonzero(turns == 0).tolist():
        image = int(images[slot])
        if (overdue := int(plan.state["overdue"][image])) >= 0:
            changes[slot] = _for_unfooled(history, donors, image, changes[slot], overdue, last=last)
        elif not history.ramming[image] and not history.task.radii:
            changes[slot] = _for_fooled(history, image, changes[slot], last=last)
    return changes


def _for_unfooled(
    history: History, donors: Donors, image: int, attack: np.ndarray, overdue: int, *, last: bool
) -> np.ndarray:
    """The model's attack rides on the blend, since the two together go further than either."""
    if (row := int(history.substitute_row[image])) >= 0:
        change = bisect(history, image, row)[0] + attack
        return own_share(history, image, change if overdue % 2 or last else attack)
    for donor in donors.nearest(image):
        if overdue and not last:
            return blend(history, image, donor, overdue)
        return own_share(history, image, blend(history, image, donor, 0) + attack)
    return own_share(history, image, attack)


def _for_fooled(history: History, image: int, attack: np.ndarray, *, last: bool) -> np.ndarray:
    misses = history.standings[image].misses
    if history.best_norm[image] < _FAR * history.task.distance.measure(attack) or not misses:
        return attack
    if misses % _MISSES and not last:
        return attack
    change, share = bisect(history, image, int(history.best_row[image]))
    # Halfway between the two, in length, with the model's attack to carry it across.
    return 0.5 * change + attack if share > _WORTHWHILE or not last else change
