"""The replies that one round learns from."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from redloop_models.strategies.learned.process.process import whiten


@dataclass(frozen=True, kw_only=True)
class Lessons:
    """N images with T replies each, the clean one first.

    Replies near one image mostly repeat each other. Members are fitted and judged on what the Gaussian
    process could not have told from the earlier ones, so they learn what it cannot.
    """

    rows: Tensor  # N x T, on the CPU
    valid: Tensor  # N x T: not padding
    logits: Tensor  # N x T x K
    known: Tensor  # N x T x K
    covariance: Tensor  # N x T-1 x T-1
    unseen: Tensor  # N x T-1: the replies that nothing has been trained on

    def news(self, values: Tensor) -> Tensor:
        """N x T x F values, whitened, and scaled so that every image counts alike."""
        return whiten(self._factor, values) * self.valid[:, 1:, None] / self.scale

    @cached_property
    def scale(self) -> Tensor:
        """N x 1 x 1: the typical size of an image's whitened logits."""
        energy = (whiten(self._factor, self.logits).square().mean(2) * self.valid[:, 1:]).sum(1)
        scale = (energy / self.valid[:, 1:].sum(1)).sqrt()
        # An image whose logits have not moved would otherwise outweigh all others.
        return scale.maximum(0.03 * scale.mean() + 1e-6).view(-1, 1, 1)

    @cached_property
    def _factor(self) -> Tensor:
        return torch.linalg.cholesky(self.covariance)
