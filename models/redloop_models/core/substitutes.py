"""Tells a changed version of an image from a changed version of another."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from redloop_models.core.distances import Distance

_BLOCKS = 64

Shape = tuple[int, int, int]


class Neighbours:
    """Block means give a lower bound on any distance, so few originals are ever read twice."""

    def __init__(self, shapes: Sequence[Shape], original: Callable[[int], np.ndarray], distance: Distance) -> None:
        self._original, self._distance = original, distance
        members = defaultdict(list)
        for image, shape in enumerate(shapes):
            members[tuple(shape)].append(image)
        self._members = {shape: np.array(images) for shape, images in members.items()}
        self._sketches: dict[tuple[int, ...], tuple[np.ndarray, np.ndarray]] = {}

    def is_substitute(self, pixels: np.ndarray, norm: float, others: np.ndarray) -> bool:
        """Whether any image in the mask `others` is nearer to these pixels than `norm`."""
        members = self._members[pixels.shape]
        if not others[members].any():
            return False
        if pixels.shape not in self._sketches:
            sketches = np.stack([_sketch(self._original(image)) for image in members.tolist()])
            self._sketches[pixels.shape] = sketches, np.square(sketches).sum(axis=1)
        sketches, lengths = self._sketches[pixels.shape]
        own = _sketch(pixels)
        # The root mean square of a change is at most its norm over the diagonal, in every norm.
        squares = lengths - 2 * sketches @ own + own @ own
        near = np.flatnonzero(others[members] & (squares < (norm / self._distance.diagonal(pixels.size)) ** 2 + 1e-6))
        images = members[near[squares[near].argsort()]].tolist()
        return any(self._distance.measure(pixels - self._original(image)) < norm for image in images)


def _sketch(pixels: np.ndarray) -> np.ndarray:
    """Two pictures' sketches are at most their root mean square difference apart."""
    block = math.ceil(pixels.size / _BLOCKS)
    sums = np.add.reduceat(pixels.ravel(), np.arange(0, pixels.size, block), dtype=np.float64)
    return (sums / math.sqrt(block * pixels.size)).astype(np.float32)
