"""How a picture was handled after it was made. Each handling leaves other evidence, and so has rules of its own."""

from dataclasses import replace
from typing import Literal, get_args

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from redloop_models.forensics.alterations import as_jpeg, rescaled
from redloop_models.forensics.attribution.windows import GRID
from redloop_models.forensics.interface import OUTLIER, PictureVerdict

# A lossless picture may have been cropped. A degraded one is compressed too hard to be judged.
Handling = Literal["lossless", "compressed", "resized", "degraded"]
HANDLINGS: tuple[Handling, ...] = get_args(Handling)
JUDGED = HANDLINGS[:-1]
JUDGED_QUALITIES = 68, 98  # of JPEG, from the first up to the second

# The copies that training makes of each picture, besides the picture as it is
COPIES: tuple[Handling, ...] = ("lossless", "compressed", "compressed", "compressed", "resized", "resized", "degraded")

_METHODS = (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS)


def handled(window: Tensor, handling: Handling, random: np.random.Generator) -> Tensor:
    """A copy of a 3 x H x W uint8 window, with random settings."""
    pixels = window.numpy()
    if handling == "lossless" or random.random() < 0.5:
        top, left = random.integers(min(GRID, *(length // 4 for length in pixels.shape[1:])) + 1, size=2)
        pixels = pixels[:, top:, left:]
    if handling == "resized" or (handling != "lossless" and random.random() < 0.2):
        factor = random.uniform(0.6, 0.95) if random.random() < 0.5 else random.uniform(1.05, 1.7)
        pixels = rescaled(pixels, factor, _METHODS[random.integers(len(_METHODS))])
    if handling == "compressed":
        pixels = as_jpeg(pixels, int(random.integers(*JUDGED_QUALITIES)), full_colour=random.random() < 0.15)
    if handling == "degraded":
        pixels = as_jpeg(pixels, int(random.integers(5, 45)))
    return torch.tensor(pixels)


def with_reason(verdict: PictureVerdict, handling: Handling) -> PictureVerdict:
    """An altered picture that is rejected may be of a known class, with too little left to show it."""
    return replace(verdict, stage=handling) if verdict.label == OUTLIER and handling != "lossless" else verdict
