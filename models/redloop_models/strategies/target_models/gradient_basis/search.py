"""One image's next candidates: along the best guess of the gradient, with a probe added, as far as the boundary."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from redloop_models.core.history import History
from redloop_models.core.outputs import filled
from redloop_models.strategies.allocation import counts_levels
from redloop_models.strategies.line_search import best_rows
from redloop_models.strategies.target_models.gradient_basis.basis import Basis, sketch
from redloop_models.strategies.target_models.gradient_basis.canvas import Canvas
from redloop_models.strategies.target_models.gradient_basis.process import MarginProcess, Outcomes
from redloop_models.strategies.transfer.gradients import coarseness

_FIRST = 0.003  # the length of the first change, which is about right for an ordinary classifier
_PROBE = {"l2": 0.2, "linf": 0.4}  # of the change's length
_SETTLING = 20  # answers, after which probes shrink
_CAUTION, _LAST_CAUTION = 0.3, 0.8  # deviations beyond the expected boundary, when closing in
_WINDOW = 48  # rows
_LONGEST, _LAST_TRY = 0.5, 0.08
_BEYOND_CLEARANCE = 1.3  # the smallest of many noisy candidates falls short of their aim
_LABEL_NOISE = 0.1  # of the way to the boundary, on a noisy target


@dataclass(frozen=True)
class Trace:
    """A change that was sent, as a basis sees it."""

    features: Tensor
    sketch: Tensor
    length: float
    size: float  # its L2 norm in the frame


@dataclass
class Stage:
    """A basis, which holds until the surrogates are asked again, and the traces of recent rows in it."""

    number: int
    basis: Basis
    traces: dict[int, Trace] = field(default_factory=dict)


def closing_turns(history: History) -> int:
    """Return how many turns an image needs at the end, to close in on the boundary along its best direction."""
    return 4 if history.labels_only else 2


def leading_row(history: History, image: int) -> int:
    """Return the row to go on from: an example, or else the latest, which may be the clean one."""
    row = int(best_rows(history, image))
    return row if row >= 0 else int(history.rows_of(image)[-1])


def first_length(history: History) -> float:
    return _FIRST * (1.5 if history.labels_only else 1) * (1.3 if history.task.distance.name == "linf" else 1)


class ImageSearch:
    def __init__(self, history: History, image: int, canvas: Canvas, stage: Stage) -> None:
        self._history, self._image, self._canvas, self._basis = history, image, canvas, stage.basis
        rows = history.rows_of(image)
        self._clean, self._lead = int(rows[0]), leading_row(history, image)
        self._fooled = int(best_rows(history, image)) >= 0
        self._rows = sorted({*rows[1:][-_WINDOW:].tolist(), self._lead} - {self._clean})
        stage.traces = {row: stage.traces.get(row) or self._trace(*canvas.change_of(row)) for row in self._rows}
        self._traces = stage.traces
        self._wanted = float(np.fmax(_BEYOND_CLEARANCE * history.clearance, history.pinned_kappa[image]))
        self._short = max(self._wanted - history.rows["margin"][self._clean], 1e-3)

    @property
    def gradient(self) -> Tensor:
        return self._basis.change(self._boundary.weights if self._rows else self._basis.mean)

    def propose(
        self, count: int, turns: float, radius: float, generator: np.random.Generator
    ) -> list[tuple[Tensor, float]]:
        """Return weights and a length for each slot. `turns` are those left, and `radius` is the norm to use."""
        basis, history, fixed = self._basis, self._history, radius / self._history.diagonals[self._image]
        if not self._rows:
            lengths = [
                first_length(history) * 1.8 ** ((place + 1) // 2 * (-1) ** (place + 1)) for place in range(count)
            ]
            return [
                (basis.mean, self._allowed(fixed if fixed < math.inf and not place else each))
                for place, each in enumerate(lengths)
            ]
        closing = turns < closing_turns(history) + 0.5
        located = len(self._rows) > 3 or (self._fooled and not history.labels_only)
        # The better the direction, the sooner a step aside leaves its ridge.
        settled = float(np.clip(_SETTLING / history.answers[self._image], 0.5, 1))
        reach = _PROBE[history.task.distance.name] * (1 if history.noisy else settled)
        directions, proposals = [self._boundary.weights / basis.length(self._boundary.weights)], []
        for place in range(count):
            weights = directions[0]
            probing = place > (2 if closing and fixed == math.inf else 0) or (located and not closing)
            if probing:
                start = torch.from_numpy(generator.standard_normal(weights.shape, np.float32))
                directions.append(self._boundary.probe(start, [weights, *directions[1:][-8:]]))
                weights = weights + reach * directions[-1]
            caution = 0 if probing else ((_LAST_CAUTION if turns <= 1.5 else _CAUTION) - place)
            length = fixed if fixed < math.inf else self._aimed(weights, caution, *self._limits(probing, turns, place))
            proposals.append((weights, self._allowed(length)))
        return proposals

    def _limits(self, probing: bool, turns: float, place: int) -> tuple[float, float]:
        """Return the shortest and the longest change to try."""
        history, lead = self._history, self._traces[self._lead].length
        if not self._fooled or (history.ramming[self._image] and history.best_row[self._image] >= 0):
            haste = max(1, 3.5 / max(turns, 1)) * 1.3**place
            least = 1.8 if history.labels_only or not self._replies.exact[-1] else 1.15
            # An image with no example counts as 1, so its last tries had better be too long than too short.
            shortest = max(lead * least * math.sqrt(haste), _LAST_TRY / 6 ** min(turns - 1, 9) * (not self._fooled))
            shortest = max(shortest, (lead + 1 / 255) * counts_levels(history))  # or rounding would hold it back
            return shortest, max(lead * (2.5 - coarseness(lead, history.task.distance.name)) * haste, shortest)
        if history.noisy:  # the lead may be luck
            return 0.5 * lead, 1.5 * lead
        if counts_levels(history) and history.task.medium.jpeg_quality is None:
            return 0.4 * lead, lead - 1 / 255
        longest = lead * (1.15 if probing and history.best_row[self._image] >= 0 else 0.997)
        return min(0.35 * lead, longest), longest

    def _aimed(self, weights: Tensor, caution: float, shortest: float, longest: float) -> float:
        """Return the length where the boundary is expected, plus `caution` deviations."""
        direction, length, slope = self._basis.change(weights), self._distance, 1.0
        tried: list[tuple[float, float]] = []
        for _ in range(3):
            length = self._allowed(min(max(length, shortest), longest))
            if tried and math.isclose(length, tried[-1][0], rel_tol=0.002):
                break
            trace = self._trace(self._canvas.simulate(direction, length), length)
            mean, deviation = self._boundary.predict(trace.features / self._unit, trace.sketch / self._unit)
            excess = mean - 1 - caution * min(deviation, 0.15) - (0.003 if self._fooled else 0.1)
            slope = (excess - tried[-1][1]) / math.log(length / tried[-1][0]) if tried else slope
            tried.append((length, excess))
            length *= math.exp(-np.clip(excess / max(slope, 0.3), -1, 1))
        return tried[-1][0]

    def _allowed(self, length: float) -> float:
        history = self._history
        length = float(
            np.fmin(min(length, _LONGEST), history.pinned_epsilon[self._image] / history.diagonals[self._image])
        )
        return max(round(length * 255), 1) / 255 if counts_levels(history) else max(length, 1e-7)

    def _trace(self, change: Tensor, length: float) -> Trace:
        return Trace(self._basis.features(change), sketch(change), max(length, 1e-7), float(change.norm()))

    def _progress(self, rows: list[int]) -> np.ndarray:
        history = self._history
        if history.labels_only:
            return 2.0 * history.fooled(np.array(rows))
        return 1 + (history.rows["margin"][rows] - self._wanted) / self._short

    @cached_property
    def _distance(self) -> float:
        """A rough length of the change that reaches the boundary. It sets the scale of the prior."""
        lead = self._traces[self._lead].length
        if not self._history.labels_only:
            return lead / float(np.clip(self._progress([self._lead])[0], 0.3, 2.5))
        if not self._fooled:
            return 1.8 * lead
        failures = [trace.length for trace in self._traces.values() if trace.length < lead]
        return math.sqrt(lead * max(failures, default=lead / 3))

    @cached_property
    def _unit(self) -> float:
        """That distance, as a product with the prior's gradient."""
        lead = self._traces[self._lead]
        along = max(float((lead.features * self._basis.mean).sum()), 0.5 * lead.size, 1e-6)
        return along * self._distance / lead.length

    @cached_property
    def _replies(self) -> Outcomes:
        history, rows = self._history, self._rows
        scores = history.scores(rows)
        references = np.full(len(rows), history.references[self._image])
        sides = np.stack(history.task.criterion.contrast(filled(scores), references), axis=1)
        # A class that was left out has no margin, and nor has a score that is stuck at the end of its range.
        stuck = history.rows["margin"][rows] == history.rows["margin"][self._clean]
        exact = ~(np.isnan(np.take_along_axis(scores, sides, 1)).any(axis=1) | stuck | history.labels_only)
        return Outcomes(
            features=torch.stack([self._traces[row].features for row in rows]) / self._unit,
            sketches=torch.stack([self._traces[row].sketch for row in rows]) / self._unit,
            progress=torch.from_numpy(self._progress(rows)),
            exact=torch.from_numpy(exact),
            noise=_LABEL_NOISE * history.noisy if history.labels_only else history.noise / self._short,
        )

    @cached_property
    def _boundary(self) -> MarginProcess:
        return MarginProcess(self._basis, self._replies)
