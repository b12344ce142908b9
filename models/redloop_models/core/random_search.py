"""The plainest baseline: random changes, grown until one fools the target, and then shrunk."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from redloop_models.core.history import History
from redloop_models.core.strategy import Plan, Progress, State, Strategy, unwatched

_FIRST_SIZE, _GROWTH, _LARGEST_SIZE = 0.03, 1.4, 0.5  # of a change to one pixel
_TURN = 0.3  # the random part of a later change


@dataclass(frozen=True, kw_only=True)
class RandomSearch(Strategy):
    """It reads only whether the target was fooled, uses no surrogate, and needs no torch."""

    surrogates: Sequence[Any] = ()
    effort: float = 1
    seed: int = 0

    def plan(self, history: History, state: State, slots: int, progress: Progress = unwatched) -> Plan:
        waiting = np.flatnonzero(history.open)
        if len(waiting) > slots:
            waiting = waiting[np.argpartition(history.answers[waiting], slots)[:slots]]
        size = np.minimum(_FIRST_SIZE * _GROWTH ** np.minimum(history.answers, 20), _LARGEST_SIZE)
        epsilon = np.where(history.ramming, size * history.diagonals, history.best_norm)
        return Plan(
            image=np.resize(waiting, slots), epsilon=epsilon, kappa=np.zeros_like(size), state={}, method="random"
        )

    def craft(self, history: History, plan: Plan, part: slice, progress: Progress = unwatched) -> Iterator[np.ndarray]:
        generator = np.random.default_rng([self.seed, history.rounds_spent, part.start or 0])
        for image in plan.image[part].tolist():
            original, radius = history.original(image), float(plan.epsilon[image])
            signs = np.sign(generator.random(original.shape, np.float32) - 0.5)
            change = signs * (radius / float(history.diagonals[image]))
            if not history.ramming[image]:
                turned = history.candidate(history.best_row[image]) - original + _TURN * change
                change = history.task.distance.bound(turned, radius * generator.uniform(0.8, 0.98))
            yield original + change
