"""The template expert. Many schemes add much the same pattern to every picture, and averaging brings it out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from redloop_models.forensics.planes import local_mean
from redloop_models.forensics.watermark.noise import whitened_noise

_SIDES = (256, 128, 64)  # whatever a picture's own size; the coarse views outlast compression and resizing
_VIEW_LENGTHS = [3 * side**2 for side in _SIDES]
PATTERN_LENGTH = sum(_VIEW_LENGTHS)
_CHUNK = 16  # patterns widened to float32 at a time


def pattern_of(picture: np.ndarray) -> Tensor:
    pixels = torch.cat([resized(torch.tensor(plane[None]).float(), _SIDES[0]) for plane in picture])
    return torch.cat([whitened_noise(resized(pixels, side)).flatten() for side in _SIDES]).half()


def pattern_products(rows: Tensor, columns: Tensor) -> Tensor:
    """The dot products of two sets of patterns, in their finest view."""
    finest = rows[:, : _VIEW_LENGTHS[0]].float()
    return torch.cat([finest @ chunk[:, : _VIEW_LENGTHS[0]].float().T for chunk in columns.split(_CHUNK)], 1)


@dataclass(frozen=True)
class TemplateExpert:
    templates: Tensor  # each of PATTERN_LENGTH

    @classmethod
    def fit(cls, patterns: Sequence[Tensor], compressed: Sequence[Tensor], weights: Tensor) -> Self:
        """Two templates for each group of `weights`: for its pictures as they are, and for what JPEG leaves of them.

        `compressed` has the pattern of a JPEG copy of each picture.
        """
        plain, after_jpeg = _weighted_sums(weights, patterns), _weighted_sums(weights, compressed)
        noise = weights.square().sum(1)
        lasting = _denoised(plain + after_jpeg, after_jpeg, noise)
        # In place of the finest colour JPEG leaves a few shapes of its own, which clean pictures would match.
        lasting[:, _VIEW_LENGTHS[0] // 3 : _VIEW_LENGTHS[0]] = 0
        return cls(torch.cat([_denoised(plain, plain, noise), lasting]))

    def score(self, patterns: Tensor) -> Tensor:
        """The best match to any template in any view, in about standard deviations of chance."""
        matches = []
        views = zip(patterns.split(_VIEW_LENGTHS, 1), self.templates.split(_VIEW_LENGTHS, 1), strict=True)
        for noise, templates in views:
            for length in (noise.shape[1], noise.shape[1] // 3):  # brightness alone too, since JPEG flattens colour
                matches.append(noise[:, :length].float() @ functional.normalize(templates[:, :length]).T)
        return torch.cat(matches, 1).amax(1)


def _weighted_sums(weights: Tensor, patterns: Sequence[Tensor]) -> Tensor:
    sums = torch.zeros(len(weights), PATTERN_LENGTH)
    for start in range(0, len(patterns), _CHUNK):
        rows = slice(start, start + _CHUNK)
        sums.addmm_(weights[:, rows], torch.stack([*patterns[rows]]).float())
    return sums


def _denoised(templates: Tensor, guides: Tensor, noise: Tensor) -> Tensor:
    """A Wiener filter, which keeps the frequencies at which each guide stands above its noise's power.

    The mean of a few dozen pictures is mostly noise, and a mark fills only a part of the spectrum.
    """
    views = []
    for side, *pair in zip(_SIDES, templates.split(_VIEW_LENGTHS, 1), guides.split(_VIEW_LENGTHS, 1), strict=True):
        spectrum, guide = (torch.fft.fft2(each.reshape(-1, side, side), norm="ortho") for each in pair)
        power = torch.fft.ifftshift(local_mean(torch.fft.fftshift(guide.abs().square(), (1, 2)), 9), (1, 2))
        gain = (1 - noise.repeat_interleave(3)[:, None, None] / power.clamp(min=1e-12)).clamp(min=0)
        views.append(torch.fft.ifft2(spectrum * gain, norm="ortho").real.reshape(len(templates), -1))
    return torch.cat(views, 1)


def resized(planes: Tensor, side: int) -> Tensor:
    return functional.interpolate(planes[None], (side, side), mode="bicubic", antialias=True)[0]
