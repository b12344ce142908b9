"""Tells a changed version of an image from a changed version of another."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from PIL import Image

from redloop_models.core.threat_models import Distance

_BLOCKS = 47
_MOST_VALUES_HELD = 2**25
_SLACK, _LONG_SUM_SLACK = 1e-6, 1e-4  # for float32
_ROWS = 32  # copied at a time, so that they stay in the cache

_SMALLEST_PHOTO, _THUMBNAIL = 64 * 64, 32
_VISIBLE_SHARE, _ALIKE = 0.1, 0.5  # of another picture in a blend, and its correlation with the change
_FAINT = 0.005  # a change whose root mean square is less shows no picture

Shape = tuple[int, int, int]


class Blends:
    """Finds a photo that shows through another. A model may be right about that, though the blend is near its original.

    It compares the edges of thumbnails, since those of unrelated photos hardly correlate, whatever their sizes.
    """

    def __init__(self, count: int, original: Callable[[int], np.ndarray]) -> None:
        self._count, self._original = count, original

    def shows_another(self, image: int, pixels: np.ndarray, is_other: Callable[[np.ndarray], np.ndarray]) -> bool:
        if pixels[0].size <= _SMALLEST_PHOTO:
            return False
        original = self._original(image)
        if (pixels[:, ::4, ::4] - original[:, ::4, ::4]).std() < _FAINT:
            return False
        # Fading the original is a change like any other, so its own edges are taken out of both sides.
        own = self._edges[image] / max(float(np.linalg.norm(self._edges[image])), 1e-9)
        others, added = self._edges[is_other(np.arange(self._count))], _edges(pixels) - self._edges[image]
        added = added - (added @ own) * own
        overlap, lengths = others @ added, np.square(others).sum(axis=1) - np.square(others @ own)
        is_alike = np.square(overlap) > _ALIKE**2 * lengths * (added @ added)
        return bool((is_alike & (overlap > _VISIBLE_SHARE * lengths) & (lengths > 1e-3)).any())

    @cached_property
    def _edges(self) -> np.ndarray:
        return np.stack([_edges(self._original(image)) for image in range(self._count)])


def _edges(pixels: np.ndarray) -> np.ndarray:
    small = np.asarray(Image.fromarray(pixels.mean(axis=0)).resize((_THUMBNAIL, _THUMBNAIL), Image.Resampling.BOX))
    return np.concatenate([np.diff(small, axis=axis).ravel() for axis in (0, 1)])


class Neighbours:
    """A sketch of each image gives a lower bound on its distance, so few originals are ever read twice."""

    def __init__(self, shapes: Sequence[Shape], original: Callable[[int], np.ndarray], distance: Distance) -> None:
        self._original, self._distance = original, distance
        self._members: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for image, shape in enumerate(shapes):
            self._members[tuple(shape)].append(image)
        self._groups: dict[tuple[int, ...], _Group] = {}

    def is_substitute(self, pixels: np.ndarray, norm: float, is_other: Callable[[np.ndarray], np.ndarray]) -> bool:
        """Whether any image for which `is_other` holds is nearer to these pixels than `norm`."""
        if len(self._members[pixels.shape]) == 1:
            return False
        if pixels.shape not in self._groups:
            self._groups[pixels.shape] = _Group(self._members[pixels.shape], self._original, pixels.size)
        # The root mean square of a change is at most its norm over the diagonal, in every norm.
        near = self._groups[pixels.shape].within(pixels, norm / self._distance.diagonal(pixels.size), is_other)
        return any(self._distance.measure(pixels - self._original(image)) < norm for image in near.tolist())


class _Group:
    """Images of one shape. Small ones are held whole, too."""

    def __init__(self, members: list[int], original: Callable[[int], np.ndarray], values: int) -> None:
        self._members, self._sketches = np.array(members), np.empty((_BLOCKS + 1, len(members)), np.float32)
        self._whole = (
            np.empty((len(members), values), np.float32) if len(members) * values <= _MOST_VALUES_HELD else None
        )
        self._squares = np.empty(len(members))
        for place, image in enumerate(members):
            self._sketches[:, place] = _sketch(pixels := original(image))
            if self._whole is not None:
                self._whole[place], self._squares[place] = pixels.ravel(), np.square(pixels).mean()
        self._halves = np.square(self._sketches).sum(axis=0) / 2

    def within(self, pixels: np.ndarray, radius: float, is_other: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The other images that may be within this root mean square difference, nearest first."""
        own = _sketch(pixels)
        excess = self._halves - own @ self._sketches
        near = np.flatnonzero(excess < (radius**2 - own @ own) / 2 + _SLACK)
        near = near[is_other(self._members[near])]
        if self._whole is None or not len(near):
            return self._members[near[excess[near].argsort()]]
        flat = pixels.ravel()
        products = np.concatenate([self._whole[near[at : at + _ROWS]] @ flat for at in range(0, len(near), _ROWS)])
        squares = self._squares[near] + np.square(flat).mean() - 2 * products / len(flat)
        return self._members[near[squares.argsort()][: (squares < radius**2 + _LONG_SUM_SLACK).sum()]]


def _sketch(pixels: np.ndarray) -> np.ndarray:
    """Block means, and the length of the rest. Two sketches are at most their pictures' root mean square apart."""
    flat, block = pixels.ravel(), pixels.size // _BLOCKS
    sketch = np.zeros(_BLOCKS + 1, np.float32)
    if block:
        blocks = flat[: block * _BLOCKS].reshape(_BLOCKS, block)
        means = blocks.mean(axis=1)
        rest = (blocks - means[:, None]).ravel()
        sketch[:-1], sketch[-1] = means * math.sqrt(block), math.sqrt(rest @ rest)
    return sketch / math.sqrt(pixels.size)
