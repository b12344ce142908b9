"""The square of a picture that is examined. It is cut, never resized, because resizing erases a decoder's traces."""

from collections.abc import Sequence
from statistics import median_low
from tempfile import TemporaryFile

import numpy as np
import torch
from torch import Tensor

from redloop_models.images import PictureFile
from redloop_models.images.pictures import peek

GRID = 16  # pixels a token in the coarsest autoencoder; cuts keep to it, so that tokens line up
MIN_SIDE = 32  # what a ConvNeXt reduces to one position
MAX_SIDE = 256  # what VAR, RAR and Taming generate


def choose_side(examples: Sequence[PictureFile]) -> int:
    """The largest window that fits the usual picture of every class, so that its size tells no class apart."""
    sides: dict[str | None, list[int]] = {}
    for example in examples:
        sides.setdefault(example.label, []).append(min(peek(example.name, example.opener)[0]))
    usual = min(median_low(of_class) for of_class in sides.values())
    return min(max(usual // MIN_SIDE * MIN_SIDE, MIN_SIDE), MAX_SIDE)


def centre(pixels: Tensor, side: int) -> Tensor:
    """The middle of `... x H x W`. A picture that is too small is repeated."""
    return fitted_within(pixels, side, side)


def fitted_within(pixels: Tensor, largest: int, smallest: int) -> Tensor:
    """The middle of `... x H x W`, of up to `largest` a side. It is repeated only as far as `smallest`."""
    height, width = (min(max(length, smallest), largest) for length in pixels.shape[-2:])
    return _middle(_middle(pixels, -2, height), -1, width)


def _middle(pixels: Tensor, axis: int, side: int) -> Tensor:
    length = pixels.shape[axis]
    if length >= side:
        return pixels.narrow(axis, (length - side) // 2 // GRID * GRID, side)
    return pixels.index_select(axis, torch.arange(side) % (length // GRID * GRID or length))


def empty_windows(count: int, side: int) -> Tensor:
    """Room for uint8 windows in a temporary file, so that a training set need not fit in memory."""
    with TemporaryFile() as file:
        return torch.from_numpy(np.memmap(file, np.uint8, "w+", shape=(max(count, 1), 3, side, side)))[:count]
