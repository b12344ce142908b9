"""Each image is solved once on the target's own module, and then sent to the target to be graded."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from redloop_models.core.history import History
from redloop_models.core.strategy import Plan, Progress, State, unwatched
from redloop_models.devices import chunk_size, in_chunks
from redloop_models.solvers import Problem
from redloop_models.strategies import spending
from redloop_models.strategies.base import TorchStrategy, by_shape
from redloop_models.strategies.learned import Learned
from redloop_models.strategies.local import device_of
from redloop_models.strategies.white_box.flags import NOTES, Flag, diagnose
from redloop_models.strategies.white_box.scoring import pose
from redloop_models.strategies.white_box.search import ThoroughSearch
from redloop_models.surrogates import Surrogate

_TRIES = 4
_DIAGNOSED = 16  # images
_STRETCHES = (1, 1.001, 1.004, 1.016, 1.06, 1.25, 1.6, 2.5, 5, 15, 60, 250)
_BISECTIONS = 6


class WhiteBox(TorchStrategy):
    """Its one surrogate is the target itself, which may be any torch function. `effort` multiplies the steps."""

    def plan(self, history: History, state: State, slots: int, progress: Progress = unwatched) -> Plan:
        flags = Flag(int(state["flags"])) if "flags" in state else self._diagnose(history)
        if Flag.NO_GRADIENTS in flags:
            plan = self._black_box.plan(history, state, slots, progress)
        else:
            tries = history.answers - 1
            wanted = history.open & ((tries == 0) | (np.isinf(history.best_norm) & (tries < _TRIES)))
            waiting = np.flatnonzero(wanted)
            plan = Plan(
                image=waiting[tries[waiting].argsort(kind="stable")][:slots],
                epsilon=np.fmin(history.best_norm, history.pinned_epsilon),
                kappa=np.where(np.isnan(history.pinned_kappa), _clearances(history, tries), history.pinned_kappa),
                state={},
                locked=history.answered & ~wanted,
                splits=True,
                method="white-box",
            )
        notes = tuple(NOTES[flag] for flag in flags)
        return replace(plan, state=plan.state | {"flags": torch.tensor(int(flags))}, notes=(*plan.notes, *notes))

    def craft(self, history: History, plan: Plan, part: slice, progress: Progress = unwatched) -> Iterable[np.ndarray]:
        if Flag.NO_GRADIENTS in Flag(int(plan.state["flags"])):
            return self._black_box.craft(history, plan, part, progress)
        images, candidates = plan.image[part], dict[int, np.ndarray]()
        for alike, report in by_shape(history, images, progress):
            candidates.update(zip(alike.tolist(), self._solve(history, plan, alike, report), strict=True))
        return [candidates[image] for image in images.tolist()]

    @torch.no_grad()
    def _solve(self, history: History, plan: Plan, images: np.ndarray, progress: Progress) -> np.ndarray:
        problem = self._pose(history, images)
        radii = spending.inside(history, np.array(history.task.radii)).tolist()
        effort = self.effort * float(history.answers[images].min())
        with torch.random.fork_rng([problem.images.device] if problem.images.is_cuda else []):
            torch.manual_seed(self.round_seed(history))
            solution = ThoroughSearch(problem, effort, progress).run(radii)
        return _surviving(history, problem, solution.candidates, plan.kappa[images])

    def _pose(self, history: History, images: np.ndarray) -> Problem:
        if len(self.surrogates) != 1:
            raise ValueError(
                "The white-box strategy needs the target itself, as a local torch model, and no surrogate."
            )
        (module,) = self.on_device(self.surrogates) if isinstance(self.surrogates[0], Surrogate) else self.surrogates
        return pose(module, history, images, device_of(module) or torch.device("cpu"))

    @torch.no_grad()
    def _diagnose(self, history: History) -> Flag:
        alike, _ = next(by_shape(history, np.flatnonzero(history.open)[:_DIAGNOSED], unwatched))
        return diagnose(self._pose(history, alike))

    @cached_property
    def _black_box(self) -> Learned:
        return Learned(effort=self.effort, seed=self.seed, device=self.device)


def _clearances(history: History, tries: np.ndarray) -> np.ndarray:
    """N: the margin to ask for. It is past a tie and the target's noise, and grows each time that it was not enough."""
    tie = float(history.rows["float_noise"][-1000:].max())
    return (2 * tie + history.clearance * (1 + 0.5 * tries.clip(0))) * np.where(history.noise, 1, 8.0 ** tries.clip(0))


def _surviving(history: History, problem: Problem, candidates: Tensor, kappa: np.ndarray) -> np.ndarray:
    """Each change at the least length at which its margin passes `kappa` after rounding, or after JPEG."""
    originals, device = problem.images.cpu().numpy(), problem.images.device
    changes, chunk = candidates.cpu().numpy() - originals, chunk_size(device, originals[0, 0].size)

    def stretched(rows: np.ndarray, by: np.ndarray) -> np.ndarray:
        return originals[rows] + changes[rows] * by.astype(np.float32).reshape(-1, 1, 1, 1)

    def survives(rows: np.ndarray, by: np.ndarray) -> np.ndarray:
        sent = np.stack([history.task.medium.carry(each).pixels for each in stretched(rows, by)])
        pixels, those = torch.from_numpy(sent).to(device), problem[torch.from_numpy(rows).to(device)]
        margins = torch.cat(in_chunks(lambda part: those[part].margin(pixels[part]), len(rows), chunk))
        return margins.cpu().numpy() > kappa[rows]

    everything = np.arange(len(originals))
    low, high = np.full(len(originals), 0.8), np.full(len(originals), np.inf)
    for stretch in _STRETCHES:
        if len(rows := np.flatnonzero(np.isinf(high))):
            enough = survives(rows, np.full(len(rows), stretch))
            high[rows[enough]], low[rows[~enough]] = stretch, stretch
    low[np.isinf(high)] = high[np.isinf(high)] = 1
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        enough = survives(everything, middle)
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    return stretched(everything, high)
