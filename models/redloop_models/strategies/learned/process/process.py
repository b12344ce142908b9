"""A Gaussian process for each image, over how its logits differ from the clean ones."""

from functools import cached_property

import torch
from torch import Tensor

from redloop_models.strategies.learned.process.prior import Kernel


class Process:
    """N images with T changes each, of which the first is none. The classes share the kernel.

    values(change) - values(0) ~ GP(0, amplitude * kernel), and each of the N x T x K `values` has noise of `deviation`.
    """

    def __init__(self, kernel: Kernel, changes: Tensor, valid: Tensor, values: Tensor, deviation: float) -> None:
        self.kernel, self.valid = kernel, valid[:, 1:]
        self.points = kernel.embed(changes[:, 1:]) * self.valid[..., None]
        products = self.points @ self.points.mT
        self._lengths = products.diagonal(dim1=1, dim2=2)
        covariance = self._pinned(products, self._lengths, self._lengths)
        # The floor absorbs float32's rounding of `products`, and a target whose replies vary between calls.
        floor = (1e-6 * self._lengths.sum(1, keepdim=True) / self.count.clamp(min=1)[:, None] + 1e-9).detach()
        noise = self._lengths * (kernel.noise + 5e-6 * kernel.bend) + floor
        # Every difference has the clean reply's noise in it, and its own.
        self.noise = self._noise_share(covariance.detach(), values, deviation)
        self.covariance = (covariance + self.noise) * (self.valid[:, None] & self.valid[..., None])
        self.covariance = self.covariance + (noise + self.noise[..., 0]).where(self.valid, 1).diag_embed()

    @property
    def count(self) -> Tensor:
        return self.valid.sum(1)

    @cached_property
    def factor(self) -> Tensor:
        return torch.linalg.cholesky(self.covariance)

    @cached_property
    def precision(self) -> Tensor:
        return torch.cholesky_inverse(self.factor) * (self.valid[:, None] & self.valid[..., None])

    def surprise(self, values: Tensor) -> Tensor:
        """N: the negative log-likelihood of N x T x K values, per class, each image at its likeliest scale."""
        energy = (whiten(self.factor, values) * self.valid[..., None]).square().sum((1, 2))
        return self.count * (energy + 1e-20).log() / 2 + self.factor.diagonal(dim1=1, dim2=2).log().sum(1)

    def relate(self, changes: Tensor) -> tuple[Tensor, Tensor]:
        """N x M x T-1 covariances of new changes with the answered ones, and their N x M remaining variances."""
        points = self.kernel.embed(changes)
        lengths = points.square().sum(2)
        covariances = self._pinned(points @ self.points.mT, lengths, self._lengths)
        variance = lengths - 2 * self._with_clean(lengths) - (covariances @ self.precision * covariances).sum(2)
        return covariances, variance.clamp(min=1e-9).float()

    def _noise_share(self, covariance: Tensor, values: Tensor, deviation: float) -> Tensor:
        """N x 1 x 1: the noise's variance over the amplitude, which is taken from how far the values moved."""
        moved = ((values[:, 1:] - values[:, :1]).square().mean(2) * self.valid).sum(1)
        by_noise = 2 * deviation**2 * self.count
        expected = (covariance.diagonal(dim1=1, dim2=2) * self.valid).sum(1)
        return (deviation**2 * expected / ((moved - by_noise).maximum(0.2 * by_noise) + 1e-20)).view(-1, 1, 1)

    def _with_clean(self, lengths: Tensor) -> Tensor:
        zero = lengths.new_zeros(len(lengths), 1)
        return self.kernel.between(zero[..., None], lengths, zero)[..., 0]

    def _pinned(self, products: Tensor, left: Tensor, right: Tensor) -> Tensor:
        between = self.kernel.between(products, left, right)
        return between - self._with_clean(left)[..., None] - self._with_clean(right)[:, None]


def whiten(factor: Tensor, values: Tensor) -> Tensor:
    """N x T-1 x K: what is new in each reply after those before it, in units of its expected size."""
    differences = (values[:, 1:] - values[:, :1]).to(factor.dtype)
    return torch.linalg.solve_triangular(factor, differences, upper=False).float()
