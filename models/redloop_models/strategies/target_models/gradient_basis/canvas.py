"""One photo at its own size, and in the smaller frame that the search works in."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from redloop_models.core.history import History
from redloop_models.strategies.base import as_tensor, resized
from redloop_models.strategies.quantisation import encode, quantise, thinned
from redloop_models.strategies.target_models.gradient_basis.basis import CELLS

_SHORT_SIDE, _LONG_SIDE = 280, 378


class Canvas:
    """A change's length is its largest value in L-infinity. Otherwise, and after a JPEG, it is its root mean square."""

    def __init__(self, history: History, image: int) -> None:
        self._history, self._task, self._original = history, history.task, history.original(image)
        jpeg = self._task.medium.jpeg_quality is not None
        self._clean = history.candidate(history.rows_of(image)[0]) if jpeg else self._original
        self._signed = self._task.distance.name == "linf"
        self._by_largest = self._signed and not jpeg
        # The frame has whole cells, and not much more detail than a classifier keeps.
        scale = min(_SHORT_SIDE / min(self._original.shape[1:]), 1)
        self.size = [CELLS * max(round(min(side * scale, _LONG_SIDE) / CELLS), 1) for side in self._original.shape[1:]]

    @cached_property
    def picture(self) -> Tensor:
        return resized(as_tensor(self._original), self.size).clamp(0, 1)

    def change_of(self, row: int) -> tuple[Tensor, float]:
        """Return the change that the target was sent, in the frame, and its length."""
        change = torch.from_numpy(self._history.candidate(row) - self._clean)
        return resized(change, self.size), float(change.abs().max()) if self._by_largest else _root_mean_square(change)

    def near(self, direction: Tensor, length: float) -> Tensor:
        """Return the picture in the frame, changed without regard to rounding."""
        return (self.picture + length * self._step(direction, self.picture.shape)).clamp(0, 1)

    def simulate(self, direction: Tensor, length: float) -> Tensor:
        """Return, in the frame, what would arrive of a change after rounding or JPEG."""
        (original, clean), medium = self._thinned, self._task.medium
        change = quantise(original, length * self._step(direction, original.shape), medium, self._task.distance.name)
        return resized(encode(original + change, medium) - clean, self.size)

    def change(self, direction: Tensor, length: float) -> np.ndarray:
        return self._step(direction, self._original.shape).mul_(length).numpy()

    def _step(self, direction: Tensor, shape: tuple[int, ...]) -> Tensor:
        step = resized(direction, shape[1:])
        return step.sign() if self._signed else step / _root_mean_square(step)

    @cached_property
    def _thinned(self) -> tuple[Tensor, Tensor]:
        original = thinned(as_tensor(self._original)).contiguous()
        return original, encode(original, self._task.medium)


def _root_mean_square(values: Tensor) -> float:
    return max(float(values.norm(dim=-1).square().sum() / values.numel()) ** 0.5, 1e-12)
