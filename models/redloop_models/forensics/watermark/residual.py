"""The residual expert. A mark that adapts to content has no fixed place, but it has a grain.

The grain is how noise correlates with the noise a few pixels away, within each colour plane and between them.
"""

import io
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from redloop_models.forensics.watermark.grouping import find_groups
from redloop_models.forensics.watermark.noise import whitened_noise
from redloop_models.forensics.watermark.planes import centre_crop

_TILE = 128  # fixed, or the whitening would leave a trace of the picture's size
_REACH = 8  # pixels
_PLANE_PAIRS = torch.tril_indices(3, 3)
GRAIN_LENGTH = _PLANE_PAIRS.shape[1] * (2 * _REACH + 1) ** 2


def grain_of(picture: np.ndarray) -> Tensor:
    crop = torch.from_numpy(centre_crop(picture, 2 * _TILE, _TILE))
    tops, lefts = (sorted({0, length - _TILE}) for length in crop.shape[1:])
    noise = [whitened_noise(crop[:, top : top + _TILE, left : left + _TILE]) for top in tops for left in lefts]
    spectra = torch.fft.rfft2(torch.stack(noise), norm="ortho")
    correlations = torch.fft.irfft2((spectra[:, _PLANE_PAIRS[0]] * spectra[:, _PLANE_PAIRS[1]].conj()).mean(0))
    return correlations.roll((_REACH, _REACH), (1, 2))[:, : 2 * _REACH + 1, : 2 * _REACH + 1].flatten()


def handled_grains(picture: np.ndarray, random: np.random.Generator) -> Tensor:
    """The grain after JPEG and after resizing: changes that must not be taken for a mark."""
    image = Image.fromarray(centre_crop(picture, 4 * _TILE, 2).transpose(1, 2, 0))
    compressed = io.BytesIO()
    image.save(compressed, "JPEG", quality=int(random.integers(50, 99)))
    factor = 2 ** random.uniform(-1, 1)
    copies = Image.open(compressed), image.resize((round(image.width * factor), round(image.height * factor)))
    return torch.stack([grain_of(np.asarray(copy).transpose(2, 0, 1)) for copy in copies])


@dataclass(frozen=True)
class ResidualExpert:
    centre: Tensor  # of the clean grains
    spread: Tensor
    nuisance: Tensor  # rows along which clean grains vary, each scaled by how much of it to take out
    signatures: Tensor  # groups x GRAIN_LENGTH

    @classmethod
    def fit(cls, grains: Tensor, handled: Tensor, marked: Tensor, scenes: Tensor) -> Self:
        centre, spread = grains[~marked].mean(0), grains[~marked].std(0) + 1e-4
        innocent = (torch.cat([grains[~marked], handled[~marked].flatten(0, 1)]) - centre) / spread
        innocent /= len(innocent) ** 0.5
        variances, mixtures = torch.linalg.eigh(innocent @ innocent.T)  # several times faster than an SVD
        # This whitens by the covariance plus the identity: there are too few pictures to trust the covariance alone.
        deviations = (1 + variances.clamp(min=0)).sqrt()
        nuisance = (mixtures * (deviations * (deviations + 1)).rsqrt()).T[-GRAIN_LENGTH:] @ innocent
        unusual = _unusual((grains - centre) / spread, nuisance)
        signatures = find_groups(unusual @ unusual.T, marked, scenes) @ unusual
        return cls(centre, spread, nuisance, functional.normalize(signatures))

    def score(self, grains: Tensor) -> Tensor:
        """The cosine to the nearest signature."""
        return (_unusual((grains - self.centre) / self.spread, self.nuisance) @ self.signatures.T).amax(1)


def _unusual(standardised: Tensor, nuisance: Tensor) -> Tensor:
    return functional.normalize(standardised - standardised @ nuisance.T @ nuisance)
