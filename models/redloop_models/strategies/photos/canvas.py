"""One image at three sizes: its own, the frame that the search works in, and one for rehearsing the medium."""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from redloop_models.core.history import History
from redloop_models.strategies.photos.basis import CELLS

_SHORT_SIDE, _LONG_SIDE = 280, 378
_REHEARSAL_PIXELS = 640 * 640
_SAMPLE = 40_000  # values
_MOST_GAIN = 64


def frame_size(height: int, width: int) -> tuple[int, int]:
    """Whole cells, and not much more detail than a classifier keeps."""
    scale = min(_SHORT_SIDE / min(height, width), 1)
    rows, columns = (CELLS * max(round(min(side * scale, _LONG_SIDE) / CELLS), 1) for side in (height, width))
    return rows, columns


def framed(pixels: np.ndarray) -> Tensor:
    return resized(torch.tensor(pixels), frame_size(*pixels.shape[1:]))


def resized(pixels: Tensor, size: tuple[int, ...]) -> Tensor:
    if pixels.shape[1:] == size:
        return pixels
    return interpolate(pixels[None], size, mode="bicubic", antialias=pixels[0].numel() > math.prod(size))[0]


class Canvas:
    """A change's length is its largest value in L-infinity. Otherwise, and after a JPEG, it is its root mean square."""

    def __init__(self, history: History, image: int) -> None:
        self._history, self._medium = history, history.task.medium
        self._original = history.original(image)
        self._clean = (
            self._original if self._medium.jpeg_quality is None else history.candidate(history.rows_of(image)[0])
        )
        self.size = frame_size(*self._original.shape[1:])
        self.signed = history.task.distance.name == "linf"
        self._by_largest = self.signed and self._medium.jpeg_quality is None

    @cached_property
    def picture(self) -> Tensor:
        return framed(self._original).clamp(0, 1)

    def change_of(self, row: int) -> tuple[Tensor, float]:
        """What the target was sent, in the frame, and its length."""
        change = torch.from_numpy(self._history.candidate(row) - self._clean)
        return resized(change, self.size), self._length(change)

    def near(self, direction: Tensor, length: float) -> Tensor:
        """The picture in the frame, changed without regard to the medium."""
        step = direction.sign() if self.signed else direction / _root_mean_square(direction)
        return (self.picture + length * step).clamp(0, 1)

    def rehearse(self, direction: Tensor, length: float) -> tuple[float, Tensor]:
        """The gain to give a direction so that a change of this length arrives, and that change in the frame."""
        original, clean = self._rehearsal
        step = self._step(direction, original.shape[1:])
        gain = length if self._by_largest else self._gain(step, length)
        arriving = self._carried(original + gain * step) - clean
        return gain, resized(arriving, self.size)

    def candidate(self, direction: Tensor, gain: float) -> np.ndarray:
        step = self._step(direction, self._original.shape[1:])
        return step.mul_(gain).numpy() + self._original

    def _step(self, direction: Tensor, size: tuple[int, ...]) -> Tensor:
        step = resized(direction, tuple(size))
        return step.sign() if self.signed else step / _root_mean_square(step)

    def _gain(self, step: Tensor, length: float) -> float:
        """Rounding drops the small values of a change, and so the large ones must be made to carry it."""
        original, clean = self._rehearsal
        whole = self._medium.jpeg_quality is not None
        if not whole:
            every = step.numel() // _SAMPLE | 1
            original, clean, step = (each.flatten()[::every].contiguous() for each in (original, clean, step))
        low, high = length / _MOST_GAIN ** (1 if whole else 0.2), length * _MOST_GAIN ** (0.5 if whole else 1)
        for _ in range(8 if whole else 13):
            middle = math.sqrt(low * high)
            short = self._length(self._carried(original + middle * step) - clean) < length
            low, high = (middle, high) if short else (low, middle)
        return high

    def _carried(self, pixels: Tensor) -> Tensor:
        return torch.from_numpy(self._medium.carry(pixels.numpy()).pixels)

    def _length(self, change: Tensor) -> float:
        return float(change.abs().max()) if self._by_largest else _root_mean_square(change)

    @cached_property
    def _rehearsal(self) -> tuple[Tensor, Tensor]:
        """Every so many pixels of the original, which stay on the 8-bit grid; and what the medium makes of them."""
        every = math.ceil(math.sqrt(self._original[0].size / _REHEARSAL_PIXELS))
        original = torch.tensor(self._original[:, ::every, ::every])
        return original, self._carried(original)


def _root_mean_square(values: Tensor) -> float:
    return max(float(values.square().mean().sqrt()), 1e-12)
