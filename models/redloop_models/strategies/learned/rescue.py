"""What an image tries when attacks on the model keep failing."""

import numpy as np

from redloop_models.core.history import History
from redloop_models.core.strategy import Plan
from redloop_models.solvers.problem import contest
from redloop_models.strategies.fallback import Donors, bisect, blend, is_last, own_share

_FAR, _NO_BETTER = 0.5, 0.98  # the model's solution, as a share of the best example. Between these it is trusted
_PATIENCE = 4  # misses in a row
_WORTHWHILE = 0.85  # the most of a change that a bisection may keep


def rescue(history: History, plan: Plan, images: np.ndarray, turns: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """The model's changes, with some images' first one replaced by a blend or a bisection."""
    donors, changes, turns_left = Donors(history), changes.copy(), float(plan.state["turns_left"])
    targeted, _ = contest(history.task.criterion, history.scores([0]).shape[1])
    for slot, image in enumerate(images.tolist()):
        attack, overdue = changes[slot], int(plan.state["overdue"][image])
        if overdue >= 0 and not turns[slot]:
            # A miss costs far more than a long change. But a long change in a wrong direction leads away from a goal.
            if not targeted and history.substitute_row[image] < 0:
                least = plan.epsilon[image] * (1 if is_last(turns_left) else 0.3)
                attack = attack * max(least / max(history.task.distance.measure(attack), 1e-12), 1)
            changes[slot] = _for_unfooled(history, donors, image, attack, overdue, turns_left)
        elif overdue >= 0:
            changes[slot] = own_share(history, image, attack)
        elif not (turns[slot] or history.ramming[image] or history.task.radii):
            changes[slot] = _for_fooled(history, image, attack, last=is_last(turns_left))
    return changes


def _for_unfooled(
    history: History, donors: Donors, image: int, attack: np.ndarray, overdue: int, turns_left: float
) -> np.ndarray:
    """The model's attack rides on a blend, since the two together go further than either."""
    base, last = np.zeros_like(attack), is_last(turns_left)
    if (row := int(history.substitute_row[image])) >= 0:
        if overdue % 3 == 0 and not last:
            return bisect(history, image, row)[0]
        if overdue % 3 == 2 or last:
            base = own_share(history, image, bisect(history, image, row)[0])
    elif len(nearest := donors.nearest(image)):
        base = blend(history, image, nearest[0], overdue, turns_left)
        if overdue and not last:
            return base
    return own_share(history, image, base + attack)


def _for_fooled(history: History, image: int, attack: np.ndarray, *, last: bool) -> np.ndarray:
    misses, ratio = history.standings[image].misses, history.task.distance.measure(attack) / history.best_norm[image]
    trusted = _FAR < ratio < _NO_BETTER and (last or misses < _PATIENCE)
    if trusted or not misses or (misses % 2 and not last):
        return attack
    change, share = bisect(history, image, int(history.best_row[image]))
    if share < _WORTHWHILE:
        return change
    # The best example rests on the boundary, but part of it may still carry the model's attack across.
    return 0.6 * change + attack if ratio < _FAR else attack
