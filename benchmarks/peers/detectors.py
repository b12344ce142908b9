"""Attacks on a detector, written from their papers. Each gets the frame round the object that redloop's search uses.

The papers attack within a fixed L-infinity radius. To find the least change, each runs at a length for a few queries,
and the length then grows or shrinks. A peer is credited with the best example that it sent, and confirms none.
"""

import math
from collections.abc import Callable, Iterator
from itertools import cycle

import numpy as np
import torch
from torch import Tensor

from redloop_models.core.history import History
from redloop_models.solvers.geometry import unit
from redloop_models.strategies.target_models.gradient_basis.objects import ObjectCanvas
from redloop_models.strategies.transfer.members import default_members
from redloop_models.strategies.transfer.object_losses import lose_nearby_parts

_ENSEMBLE, _SCALE = ("resnet18.tv", "resnet34", "efficientnet", "mobilenet"), 300


class Ledger:
    """Counts one photo's queries, and sets the length of the next."""

    def __init__(self, history: History, image: int, margin: Callable[[np.ndarray], float], answers: int) -> None:
        """`history` has the clean answers, of which this photo's is the first of its `answers`."""
        self.canvas, self.clean = ObjectCanvas(history, image), history.details(history.rows_of(image)[0])
        self._photo, self._task, self._margin = history.original(image), history.task, margin
        self.left, self.best, self.length, self._failures = answers - 1, 1.0, 0.01, 0
        self._diagonal, self._shortest = history.diagonals[image], math.inf

    def __call__(self, direction: Tensor, patience: int) -> float:
        """Return the margin at the present length, which changes after a success or `patience` failures."""
        picture = self._task.medium.carry(self._photo + self.canvas.change(direction, self.length)).pixels
        margin, self.left, self._failures = self._margin(picture), self.left - 1, self._failures + 1
        if margin > 0:
            self.best = min(self.best, self._task.distance.measure(picture - self._photo) / self._diagonal)
            self._shortest, self.length, self._failures = self.length, 0.75 * self.length, 0
        elif self._shortest == math.inf:
            self.length *= 1.6
        elif self._failures >= patience:
            self.length, self._failures = math.sqrt(self.length * self._shortest), 0
        return margin


def square(ledger: Ledger, generator: np.random.Generator, share: float = 0.1) -> None:
    """Andriushchenko et al., ECCV 2020: vertical stripes, and then squares of one colour, each kept if it helps."""
    channels, height, width = ledger.canvas.picture.shape
    signs = torch.tensor(generator.choice([-1.0, 1.0], (channels, 1, width)), dtype=torch.float32).repeat(1, height, 1)
    side, best, length = min(round(math.sqrt(share * height * width)), height, width), -math.inf, math.nan
    while ledger.left:
        tried, (top, left) = signs.clone(), generator.integers([height - side + 1, width - side + 1])
        if length == ledger.length:
            tried[:, top : top + side, left : left + side] = torch.tensor(generator.choice([-1, 1], (channels, 1, 1)))
        else:
            best, length = -math.inf, ledger.length
        if (margin := ledger(tried, patience=6)) > best:
            signs, best = tried, margin


def ebad(ledger: Ledger, generator: np.random.Generator, steps: int = 4, rate: float = 0.5) -> None:
    """Cai et al., CVPR 2023: descend a balanced sum of surrogates' losses, and try each weight up and down in turn.

    Its surrogates were detectors. Here they are classifiers with one of redloop's losses, at about redloop's cost.
    """
    gradients = _surrogates(ledger, generator)
    weights, direction = np.ones(len(gradients)), torch.zeros_like(ledger.canvas.picture)

    def descended(own: np.ndarray) -> Tensor:
        found = direction
        for _ in range(steps):
            step = sum(weight * each(found) for weight, each in zip(own, gradients, strict=True))
            found = unit(found + unit(step) / steps)
        return found

    ledger(direction := descended(weights), patience=4)
    for turn in cycle(np.eye(len(weights))):
        tries = [(own, descended(own)) for sign in (1, -1) for own in [weights * np.exp(sign * rate * turn)]]
        margins = [ledger(found, patience=4) if ledger.left else -math.inf for _, found in tries]
        weights, direction = tries[int(np.argmax(margins))]
        if not ledger.left:
            return


def transfer(ledger: Ledger, generator: np.random.Generator, steps: int = 32) -> None:
    """The plainest use of the surrogates: their summed gradients, with every query spent on the length."""
    direction = torch.zeros_like(ledger.canvas.picture)
    for _, gradient in zip(range(steps), cycle(_surrogates(ledger, generator)), strict=False):
        direction = direction + unit(gradient(direction))
    while ledger.left:
        ledger(direction, patience=1)


def _surrogates(ledger: Ledger, generator: np.random.Generator) -> list[Callable[[Tensor], Tensor]]:
    """Each gives its gradient at a direction. They are balanced by their losses on the clean picture, as in EBAD."""
    canvas, (members, _) = ledger.canvas, default_members(torch.device("cpu"))

    def each() -> Iterator[Callable[[Tensor], Tensor]]:
        for member in (own for own in members if any(name in own.surrogate.name for name in _ENSEMBLE)):

            def gradient(direction: Tensor, member=member) -> Tensor:
                view = canvas.view(member, _SCALE, ledger.clean, generator)
                picture = canvas.near(direction, ledger.length) if direction.any() else canvas.picture.clone()
                loss = lose_nearby_parts(view, picture.requires_grad_()) / (view.parts.square() * view.mask).sum()
                return torch.autograd.grad(loss, picture)[0]

            yield gradient

    return list(each())


PEERS = {"square": square, "ebad": ebad, "transfer": transfer}
