"""The template expert. Many schemes add much the same pattern to every picture, and averaging brings it out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from redloop_models.forensics.watermark.grouping import find_groups
from redloop_models.forensics.watermark.noise import whitened_noise

_SIDES = (256, 128, 64)  # whatever a picture's own size; the coarse views outlast compression and resizing
_VIEW_LENGTHS = [3 * side**2 for side in _SIDES]
PATTERN_LENGTH = sum(_VIEW_LENGTHS)
_CHUNK = 16  # patterns widened to float32 at a time


def pattern_of(picture: np.ndarray) -> Tensor:
    pixels = torch.cat([_resized(torch.tensor(plane[None]).float(), _SIDES[0]) for plane in picture])
    return torch.cat([whitened_noise(_resized(pixels, side)).flatten() for side in _SIDES]).half()


def pattern_products(rows: Tensor, columns: Tensor) -> Tensor:
    """The dot products of two sets of patterns, in their finest view."""
    finest = rows[:, : _VIEW_LENGTHS[0]].float()
    return torch.cat([finest @ chunk[:, : _VIEW_LENGTHS[0]].float().T for chunk in columns.split(_CHUNK)], 1)


@dataclass(frozen=True)
class TemplateExpert:
    templates: Tensor  # groups x PATTERN_LENGTH

    @classmethod
    def fit(cls, patterns: Sequence[Tensor], products: Tensor, marked: Tensor, scenes: Tensor) -> Self:
        weights = find_groups(products, marked, scenes)
        templates = torch.zeros(len(weights), PATTERN_LENGTH)
        for start in range(0, len(patterns), _CHUNK):
            rows = slice(start, start + _CHUNK)
            templates.addmm_(weights[:, rows], torch.stack([*patterns[rows]]).float())
        return cls(templates)

    def score(self, patterns: Tensor) -> Tensor:
        """The best match to any template in any view, in about standard deviations of chance."""
        matches = []
        views = zip(patterns.split(_VIEW_LENGTHS, 1), self.templates.split(_VIEW_LENGTHS, 1), strict=True)
        for noise, templates in views:
            for length in (noise.shape[1], noise.shape[1] // 3):  # brightness alone too, since JPEG flattens colour
                matches.append(noise[:, :length].float() @ functional.normalize(templates[:, :length]).T)
        return torch.cat(matches, 1).amax(1)


def _resized(planes: Tensor, side: int) -> Tensor:
    return functional.interpolate(planes[None], (side, side), mode="bicubic", antialias=True)[0]
