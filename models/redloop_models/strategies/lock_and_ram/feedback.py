"""The feedback loop: each reply moves its image's phase, epsilon and kappa."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from redloop_models.core.history import History
from redloop_models.core.strategy import State
from redloop_models.strategies.fallback import best_rows

_FIRST_EPSILON = 0.025  # of the diagonal, as in the score
_RAM_EPSILON = 1.5
_RAM_KAPPA = 2.0
_REFINE_KAPPA = 1.4
_REFINE_EPSILON = 0.93  # of the best norm: the most that a fresh attempt may use
_PATIENCE = 10  # answers without a gain, after which an image is locked
_SAMPLE = 200  # clean replies, which give the typical margin


@dataclass(frozen=True)
class Feedback:
    """One entry an image. Only answers move it, so a lost round is tried again."""

    answers: np.ndarray  # how many have been taken into account
    best_row: np.ndarray  # as it was then
    epsilon: np.ndarray  # of the next attempt by BS-PGD
    kappa: np.ndarray
    stalled: np.ndarray  # answers since the best last improved
    dialling: np.ndarray  # whether the candidate is the best example scaled down, and not a fresh attempt
    boundary: np.ndarray  # the norm to scale it down to
    too_small: np.ndarray  # the row of the largest scaling of the best example that failed; -1 for none

    @classmethod
    def restore(cls, state: State, history: History) -> Self:
        if "answers" in state:
            return cls(**{name: state[name].numpy().copy() for name in cls.__dataclass_fields__})
        count = len(history.open)
        return cls(
            answers=np.ones(count, np.int64),
            best_row=np.full(count, -1),
            epsilon=_FIRST_EPSILON * history.diagonals,
            kappa=np.zeros(count),
            stalled=np.zeros(count, np.int64),
            dialling=np.zeros(count, bool),
            boundary=np.zeros(count),
            too_small=np.full(count, -1),
        )

    def state(self) -> State:
        return {name: torch.tensor(values) for name, values in vars(self).items()}

    def locked(self, history: History) -> np.ndarray:
        """An image that is pinned to a phase never is."""
        return (self.stalled >= _PATIENCE) & ~history.ramming & np.array([pin.phase is None for pin in history.pins])

    def update(self, history: History) -> None:
        # Kappa starts at the typical clean margin, so that the scale of the logits does not matter.
        clean = np.concatenate([history.rows_of(each)[:1] for each in np.flatnonzero(history.open)[:_SAMPLE].tolist()])
        typical = max(float(np.median(np.abs(history.rows["margin"][clean]))), 1e-6)
        self.kappa[self.kappa == 0] = typical
        moved = history.open & ((history.answers != self.answers) | (best_rows(history) != self.best_row))
        for image in np.flatnonzero(moved).tolist():
            self._hear(history, image)
        self.kappa.clip(max=1000 * typical, out=self.kappa)
        refining = ~history.ramming | ((history.best_row < 0) & (self.best_row >= 0))
        self.dialling[:] = refining & (self.boundary < _REFINE_EPSILON * history.rows["norm"][self.best_row])

    def _hear(self, history: History, image: int) -> None:
        rows, best, dialled = history.rows_of(image), int(best_rows(history, image)), self.dialling[image]
        fooled, tried = best >= 0, history.answers[image] > self.answers[image]
        changed = best != self.best_row[image]
        missed = tried and not (changed and fooled)
        if fooled:
            self.epsilon[image] = _REFINE_EPSILON * history.rows["norm"][best]
        elif missed:
            self.epsilon[image] = min(self.epsilon[image] * _RAM_EPSILON, history.diagonals[image])
        if tried and not dialled:
            self.kappa[image] *= (_REFINE_KAPPA if fooled else _RAM_KAPPA) if missed else 1 / _REFINE_KAPPA
        self.stalled[image] = 0 if changed else self.stalled[image] + (missed and fooled)
        if missed and dialled and not changed:
            self.too_small[image] = rows[-1]
        elif changed and not (dialled and tried):
            self.too_small[image] = -1
        self.answers[image], self.best_row[image] = history.answers[image], best
        if fooled:
            self.boundary[image] = _boundary(history, max(rows[0], self.too_small[image]), best)


def _boundary(history: History, inside: int, best: int) -> float:
    """How far the best example can be scaled down, by interpolating margins. With labels alone, this bisects."""
    low, high = history.rows[inside], history.rows[best]
    share = np.clip((history.clearance - low["margin"]) / max(high["margin"] - low["margin"], 1e-12), 0.25, 1)
    return float(1.02 * (low["norm"] + share * (high["norm"] - low["norm"])))
