"""The residual expert. A mark that adapts to content has no fixed place, but it has a grain.

The grain is how noise correlates with the noise a few pixels away, within each colour plane and between them.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from redloop_models.forensics.alterations import rescaled
from redloop_models.forensics.planes import centre_crop
from redloop_models.forensics.watermark.noise import whitened_noise

TILE = 128  # fixed, or the whitening would leave a trace of the picture's size
_REACH = 8  # pixels
_PLANE_PAIRS = torch.tril_indices(3, 3)
GRAIN_LENGTH = _PLANE_PAIRS.shape[1] * (2 * _REACH + 1) ** 2


def noise_tiles(picture: np.ndarray) -> Tensor:
    """Up to four, which cover the middle of the picture."""
    crop = torch.tensor(centre_crop(picture, 2 * TILE, TILE))
    tops, lefts = (sorted({0, length - TILE}) for length in crop.shape[1:])
    return torch.stack([whitened_noise(crop[:, y : y + TILE, x : x + TILE]) for y in tops for x in lefts])


def grain_of(picture: np.ndarray) -> Tensor:
    spectra = torch.fft.rfft2(noise_tiles(picture), norm="ortho")
    correlations = torch.fft.irfft2((spectra[:, _PLANE_PAIRS[0]] * spectra[:, _PLANE_PAIRS[1]].conj()).mean(0))
    return correlations.roll((_REACH, _REACH), (1, 2))[:, : 2 * _REACH + 1, : 2 * _REACH + 1].flatten()


def grains_of(picture: np.ndarray) -> Tensor:
    """The grain, and after it the grain at half the size, where more of a mark outlasts JPEG."""
    half = Image.fromarray(centre_crop(picture, 4 * TILE, 2).transpose(1, 2, 0)).reduce(2)
    return torch.cat([grain_of(picture), grain_of(np.asarray(half).transpose(2, 0, 1))])


def resized_grain(picture: np.ndarray, random: np.random.Generator) -> Tensor:
    return grain_of(rescaled(centre_crop(picture, 4 * TILE, 2), 2 ** random.uniform(-1, 1)))


@dataclass(frozen=True)
class ResidualExpert:
    centre: Tensor  # of the clean grains
    spread: Tensor
    nuisance: Tensor  # rows along which clean grains vary, each scaled by how much of it to take out
    signatures: Tensor  # a row for each group of marked pictures

    @classmethod
    def of_clean(cls, clean: Tensor, innocent: Tensor) -> Self:
        """Without signatures yet. `innocent` grains show changes that must not be taken for a mark, such as JPEG."""
        centre, spread = clean.mean(0), clean.std(0) + 1e-4
        innocent = (innocent - centre) / spread / len(innocent) ** 0.5
        variances, mixtures = torch.linalg.eigh(innocent @ innocent.T)  # several times faster than an SVD
        # This whitens by the covariance plus the identity: there are too few pictures to trust the covariance alone.
        deviations = (1 + variances.clamp(min=0)).sqrt()
        nuisance = (mixtures * (deviations * (deviations + 1)).rsqrt()).T[-len(centre) :] @ innocent
        return cls(centre, spread, nuisance, torch.empty(0, len(centre)))

    def unusual(self, grains: Tensor) -> Tensor:
        """The direction in which each grain differs from clean ones."""
        standardised = (grains - self.centre) / self.spread
        return functional.normalize(standardised - standardised @ self.nuisance.T @ self.nuisance, dim=-1)

    def with_signatures(self, directions: Tensor) -> Self:
        return replace(self, signatures=functional.normalize(directions))

    def score(self, grains: Tensor) -> Tensor:
        """The cosine to the nearest signature. An expert of the fine grain passes over the coarse one."""
        return (self.unusual(grains[..., : len(self.centre)]) @ self.signatures.T).amax(-1)
