"""8-bit images of any sizes in one file, from which each can be read alone.

The file holds the compressed images one after another, and then a table with a row for each: its channels,
height and width, and where it ends.
"""

import math
from collections.abc import Callable, Iterable
from typing import IO

import numpy as np
import zstandard

Shape = tuple[int, int, int]
ReadRange = Callable[[int, int], bytes]

_TABLE = np.dtype(("<i8", 4))


def pack(images: Iterable[np.ndarray], file: IO[bytes]) -> None:
    """Each image is C x H x W uint8."""
    compressor, table = zstandard.ZstdCompressor(level=1), []
    for levels in images:
        steps = np.array(levels, order="C")
        steps[:, 1:] -= levels[:, :-1]  # a photo's rows are alike, so their differences compress well
        file.write(compressor.compress(steps.data))
        table.append((*levels.shape, file.tell()))
    file.write(np.array(table, _TABLE.base).tobytes())


class PackedImages:
    """The `count` images of a packed file of `size` bytes."""

    def __init__(self, read: ReadRange, size: int, count: int) -> None:
        table = np.frombuffer(read(size - count * _TABLE.itemsize, size), _TABLE)
        self.shapes: list[Shape] = list(zip(*table[:, :3].T.tolist(), strict=True))
        self._read, self._ends = read, [0, *table[:, 3].tolist()]

    def __len__(self) -> int:
        return len(self.shapes)

    def __getitem__(self, position: int) -> np.ndarray:
        """C x H x W uint8."""
        shape = self.shapes[position]
        content = zstandard.decompress(self._read(*self._ends[position : position + 2]), math.prod(shape))
        levels = np.frombuffer(content, np.uint8).reshape(shape).copy()
        for row in range(1, shape[1]):  # on a photo, cumsum is far slower
            levels[:, row] += levels[:, row - 1]
        return levels
