"""The default strategy, which picks its method from the images and the replies."""

from collections.abc import Iterable
from importlib import import_module

import numpy as np

from redloop_models.core.history import History
from redloop_models.core.strategy import Plan, Progress, State, Strategy, unwatched
from redloop_models.strategies.base import TorchStrategy
from redloop_models.strategies.label_search import LabelSearch
from redloop_models.strategies.learned.model.students import LARGEST_SIDE
from redloop_models.strategies.learned.student_search import StudentSearch


class Learned(TorchStrategy):
    """Large or mixed-size images go to the photo search, labels to the label search, and the rest to students."""

    _chosen: tuple[History, bool, Strategy] | None = None

    def plan(self, history: History, state: State, slots: int, progress: Progress = unwatched) -> Plan:
        return self._method(history).plan(history, state, slots, progress)

    def craft(self, history: History, plan: Plan, part: slice, progress: Progress = unwatched) -> Iterable[np.ndarray]:
        return self._method(history).craft(history, plan, part, progress)

    def _method(self, history: History) -> Strategy:
        if self._chosen is None or self._chosen[:2] != (history, history.labels_only):
            (_, height, width), *others = set(map(tuple, history.task.shapes))
            kind: type[TorchStrategy] = LabelSearch if history.labels_only else StudentSearch
            if others or height * width > LARGEST_SIDE**2:
                kind = import_module("redloop_models.strategies.photos").PhotoSearch
            method = kind(surrogates=self.surrogates, effort=self.effort, seed=self.seed, device=self.device)
            self._chosen = history, history.labels_only, method
        return self._chosen[2]
