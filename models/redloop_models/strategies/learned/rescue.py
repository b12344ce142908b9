"""What an image tries when attacks on the model keep failing."""

import numpy as np

from redloop_models.core.history import History
from redloop_models.core.strategy import Plan
from redloop_models.solvers.problem import contest
from redloop_models.strategies.fallback import Donors, bisect, blend, own_share

_FAR = 2.0  # a best example this many times as long as the model's solution is worth shortening on its own
_MISSES = 3
_WORTHWHILE = 0.85  # the most of a change that a bisection may keep


def rescue(history: History, plan: Plan, images: np.ndarray, turns: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """The model's changes, with some images' first one replaced by a blend or a bisection."""
    donors, changes = Donors(history), changes.copy()
    hurried, last = (float(plan.state["turns_left"]) < turns for turns in (2.5, 1.5))
    targeted, _ = contest(history.task.criterion, history.scores([0]).shape[1])
    for slot in np.flatnonzero(turns == 0).tolist():
        image = int(images[slot])
        if (overdue := int(plan.state["overdue"][image])) >= 0:
            # A miss costs far more than a long change. But a long change in a wrong direction leads away from a goal.
            least = plan.epsilon[image] * (1 if last else 0.3) * (not targeted)
            attack = changes[slot] * max(least / max(history.task.distance.measure(changes[slot]), 1e-12), 1)
            changes[slot] = _for_unfooled(history, donors, image, attack, overdue, hurried=hurried, last=last)
        elif not history.ramming[image] and not history.task.radii:
            changes[slot] = _for_fooled(history, image, changes[slot], last=last)
    return changes


def _for_unfooled(
    history: History, donors: Donors, image: int, attack: np.ndarray, overdue: int, *, hurried: bool, last: bool
) -> np.ndarray:
    """The model's attack rides on a blend, since the two together go further than either."""
    if (row := int(history.substitute_row[image])) >= 0:
        base = bisect(history, image, row)[0] * (overdue % 2 or last)
    elif len(nearest := donors.nearest(image)):
        if overdue and not last:
            return blend(history, image, nearest[0], overdue + 2 * hurried)
        base = blend(history, image, nearest[0], 0)
    else:
        base = np.zeros_like(attack)
    return own_share(history, image, own_share(history, image, base) + attack)


def _for_fooled(history: History, image: int, attack: np.ndarray, *, last: bool) -> np.ndarray:
    misses = history.standings[image].misses
    if history.best_norm[image] < _FAR * history.task.distance.measure(attack) or not misses:
        return attack
    if misses % _MISSES and not last:
        return attack
    change, share = bisect(history, image, int(history.best_row[image]))
    # Halfway between the two, in length, with the model's attack to carry it across.
    return 0.5 * change + attack if share > _WORTHWHILE or not last else change
