"""What the experts keep of pictures, so that each is decoded once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from PIL import Image
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn import functional

from redloop_models.forensics.examples import Example
from redloop_models.forensics.watermark.metrics import is_marked
from redloop_models.forensics.watermark.planes import centre_crop
from redloop_models.forensics.watermark.residual import GRAIN_LENGTH, grain_of, handled_grains
from redloop_models.forensics.watermark.template import PATTERN_LENGTH, pattern_of, pattern_products

_SAME_SCENE = 0.9  # correlation of two thumbnails' edges


@dataclass(frozen=True)
class Traces:
    """One row a picture."""

    patterns: Tensor
    grains: Tensor
    crops: Tensor  # for the dual stream, and 0 pixels wide without it

    @classmethod
    def of(cls, picture: np.ndarray, crop_side: int) -> Self:
        crop = torch.from_numpy(centre_crop(picture, crop_side, crop_side))
        return cls(pattern_of(picture)[None], grain_of(picture)[None], crop[None])

    def __getitem__(self, rows: Tensor) -> "Traces":
        return Traces(self.patterns[rows], self.grains[rows], self.crops[rows])


@dataclass(frozen=True)
class TrainingSet:
    traces: Traces
    marked: Tensor
    scenes: Tensor  # the same number for copies of one picture, such as a clean one and its marked twin
    products: Tensor  # of every two patterns
    handled: Tensor  # clean pictures' grains after JPEG and resizing

    @classmethod
    def read(cls, examples: Sequence[Example], crop_side: int, seed: int, progress: Callable[[float], None]) -> Self:
        count, random = len(examples), np.random.default_rng(seed)
        marked = torch.tensor([is_marked(example.label or "") for example in examples])
        traces = Traces(
            torch.empty(count, PATTERN_LENGTH, dtype=torch.half),
            torch.empty(count, GRAIN_LENGTH),
            torch.empty(count, 3, crop_side, crop_side, dtype=torch.uint8),
        )
        handled, outlines = torch.zeros(count, 2, GRAIN_LENGTH), []
        for row, example in enumerate(examples):
            progress(0.9 * row / count)
            picture = example.decode()
            own = Traces.of(picture, crop_side)
            traces.patterns[row], traces.grains[row], traces.crops[row] = own.patterns[0], own.grains[0], own.crops[0]
            outlines.append(_outline(picture))
            if not marked[row]:
                handled[row] = handled_grains(picture, random)
        products = torch.empty(count, count)
        for rows in torch.arange(count).split(100):
            progress(0.9 + 0.1 * int(rows[0]) / count)
            products[rows] = pattern_products(traces.patterns[rows], traces.patterns)
        edges = torch.stack(outlines)
        _, scenes = connected_components((edges @ edges.T > _SAME_SCENE).numpy(), directed=False)
        return cls(traces, marked, torch.from_numpy(scenes), products, handled)


def _outline(picture: np.ndarray) -> Tensor:
    plane = Image.fromarray(picture[1])
    # Without this, small pictures that share a fine mark would look like copies of each other.
    coarse = plane.reduce(4) if min(plane.size) < 4 * 32 else plane
    green = torch.tensor(np.asarray(coarse.resize((32, 32)))).float()
    return functional.normalize(torch.cat([green.diff(dim=0).flatten(), green.diff(dim=1).flatten()]), dim=0)
