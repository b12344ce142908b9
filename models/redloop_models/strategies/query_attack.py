"""The one loop of the query attacks: allocate, fit a model of the target, propose, fall back, quantise."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch

from redloop_models.core.history import History
from redloop_models.core.strategy import Plan, Progress, State, unwatched
from redloop_models.strategies.allocation import Demand, Schedule, improvable, make_schedule
from redloop_models.strategies.base import TorchStrategy, as_tensor
from redloop_models.strategies.quantisation import quantise
from redloop_models.strategies.starting_points import StartingPoints, own_share


class TargetModel(ABC):
    """What an attack has learnt about the target of one campaign.

    It may keep caches, but any round may start in a new process, with only the history and the plan's state.
    """

    method: ClassVar[str]  # its name in the report

    def __init__(self, history: History, settings: TorchStrategy) -> None:
        self.history, self.settings = history, settings

    @abstractmethod
    def demand(self, state: State) -> Demand:
        """Say how the images' slots should be spread over the rounds."""

    @abstractmethod
    def fit(self, plan: Plan, schedule: Schedule, progress: Progress) -> Plan:
        """Learn from the replies. Return the plan with the new state, epsilons, surrogates and notes."""

    @abstractmethod
    def propose(self, plan: Plan, schedule: Schedule, part: slice, progress: Progress) -> Iterable[np.ndarray]:
        """Give a change, at its original's shape, for each entry of `plan.image[part]`."""


class QueryAttack(TorchStrategy):
    """Attacks a model of the target, and refits it to each round's replies."""

    _model: TargetModel | None = None

    @abstractmethod
    def model_for(self, history: History) -> type[TargetModel]:
        """Choose the kind of model that suits the campaign."""

    @torch.no_grad()
    def plan(self, history: History, state: State, slots: int, progress: Progress = unwatched) -> Plan:
        model = self._model_of(history)
        schedule = make_schedule(history, state, slots, model.demand(state))
        plan = Plan(
            image=np.repeat(np.arange(len(schedule.slots)), schedule.slots),
            epsilon=schedule.radius,
            kappa=np.fmax(history.pinned_kappa, history.clearance),
            state=state,
            locked=history.open & ~improvable(history),
            method=model.method,
        )
        plan = model.fit(plan, schedule, progress)
        return replace(plan, epsilon=np.fmin(plan.epsilon, history.pinned_epsilon), state=plan.state | schedule.state())

    @torch.no_grad()
    def craft(self, history: History, plan: Plan, part: slice, progress: Progress = unwatched) -> Iterator[np.ndarray]:
        schedule, starting_points, task = Schedule.restore(plan.state), StartingPoints(history), history.task
        changes = self._model_of(history).propose(plan, schedule, part, progress)

        def finished(image: int, place: int, change: np.ndarray) -> np.ndarray:
            radius = float(schedule.radius[image])
            if schedule.overdue[image] and place == 0:
                change = starting_points.fall_back(
                    image, change, int(schedule.fallbacks[image]), schedule.turns_left[image]
                )
            elif schedule.overdue[image] or (schedule.turns_left[image] < 1.5 and history.best_row[image] >= 0):
                change = own_share(history, image, change)
            change = task.distance.bound(change, radius) if np.isfinite(radius) else change
            original, limit = as_tensor(history.original(image)), radius / history.diagonals[image]
            return quantise(original, as_tensor(change), task.medium, task.distance.name, limit).add_(original).numpy()

        # Unlike a loop, this holds on to no change while its picture is stored.
        yield from map(finished, plan.image[part].tolist(), places(plan)[part], changes)

    def _model_of(self, history: History) -> TargetModel:
        kind = self.model_for(history)
        if type(self._model) is not kind or self._model.history is not history:
            self._model = kind(history, self)
        return self._model


def places(plan: Plan) -> np.ndarray:
    """Number each slot among those of its image, from 0."""
    return np.arange(len(plan.image)) - np.searchsorted(plan.image, plan.image)
