"""Bands of colour and spatial frequency, in which a target's sensitivity is learned and probed."""

import math

import torch
from torch import Tensor

_RING_EDGES = (0.06, 0.15, 0.3, 0.5, 0.75, 1.0)  # in units of the highest horizontal frequency


class Spectrum:
    """An orthonormal basis of images: the principal colours times the cosine transform."""

    def __init__(self, originals: Tensor, device: torch.device) -> None:
        _, channels, height, width = originals.shape
        pixels = originals[:64].transpose(0, 1).flatten(1)
        self.colours = torch.linalg.eigh(torch.atleast_2d(pixels.cov(correction=0))).eigenvectors.T.to(device)
        self.down, self.across = _cosines(height).to(device), _cosines(width).to(device)
        frequency = torch.hypot(torch.arange(height)[:, None] / height, torch.arange(width) / width)
        ring = torch.bucketize(frequency, torch.tensor(_RING_EDGES)).unique(return_inverse=True)[1]
        self.band = (torch.arange(channels).view(-1, 1, 1) * (ring.max() + 1) + ring).to(device)
        self.sizes = self.band.flatten().bincount()

    def analyse(self, images: Tensor) -> Tensor:
        return torch.einsum("dc,...chw->...dhw", self.colours, self.down @ images @ self.across.T)

    def synthesise(self, coefficients: Tensor) -> Tensor:
        return self.down.T @ torch.einsum("dc,...dhw->...chw", self.colours, coefficients) @ self.across

    def grams(self, changes: Tensor) -> Tensor:
        """N x bands x T x T: the inner products of N x T changes within each band."""
        ordered = self.analyse(changes).flatten(2)[..., self.band.flatten().argsort(stable=True)]
        return torch.stack([part @ part.mT for part in ordered.split(self.sizes.tolist(), dim=2)], dim=1)

    def filter(self, images: Tensor, gains: Tensor) -> Tensor:
        """Multiply each band by its gain."""
        return self.synthesise(self.analyse(images) * gains[..., self.band])


def _cosines(size: int) -> Tensor:
    places = torch.arange(size)
    basis = torch.cos(math.pi * places[:, None] * (places + 0.5) / size)
    return basis / basis.norm(dim=1, keepdim=True)
