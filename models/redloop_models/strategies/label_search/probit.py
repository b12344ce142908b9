"""A Gaussian process seen only through yes-or-no answers, by expectation propagation (Minka, 2001)."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

_SWEEPS = 7
_DAMPING = 0.6  # all answers are updated at once, which overshoots


@dataclass(frozen=True)
class Posterior:
    weights: Tensor  # Q
    whitener: Tensor  # Q x Q

    def predict(self, covariance: Tensor, prior_variance: Tensor) -> tuple[Tensor, Tensor]:
        """Mean and variance at P points, from their P x Q `covariance` with the answered ones."""
        explained = (covariance @ self.whitener.T).square().sum(1)
        return covariance @ self.weights, (prior_variance - explained).clamp(min=1e-6)


def fit_probit(
    covariance: Tensor, thresholds: Tensor, above: Tensor, noise: float, after_sweep: Callable[[], None]
) -> Posterior:
    """Each of Q values, plus noise of that deviation, is known to lie `above` its threshold or not."""
    sign = 2 * above.float() - 1
    precision, pull = torch.zeros_like(sign), torch.zeros_like(sign)  # of the Gaussian that stands for each answer
    mean, variance = torch.zeros_like(sign), covariance.diagonal()
    for _ in range(_SWEEPS):
        others_variance = 1 / (1 / variance - precision).clamp(min=1e-2)
        others_mean = others_variance * (mean / variance - pull)
        spread = (others_variance + noise**2).sqrt()
        z = (sign * (others_mean - thresholds) / spread).clamp(min=-4)  # a flaky answer must not overrule the rest
        hazard = (-z.square() / 2 - math.log(2 * math.pi) / 2 - torch.special.log_ndtr(z)).exp()
        new_mean = others_mean + sign * others_variance * hazard / spread
        new_variance = others_variance * (1 - others_variance * hazard * (z + hazard) / spread.square())
        precision = precision.lerp((1 / new_variance - 1 / others_variance).clamp(min=1e-3), _DAMPING)
        pull = pull.lerp(new_mean / new_variance - others_mean / others_variance, _DAMPING)

        root, identity = precision.sqrt(), torch.eye(len(sign))
        factor = torch.linalg.cholesky(identity + root[:, None] * covariance * root)
        whitener = torch.linalg.solve_triangular(factor, identity, upper=False)
        variance = ((1 - whitener.square().sum(0)) / precision).clamp(min=1e-5)
        whitener *= root
        weights = whitener.T @ (whitener @ (pull / precision))
        mean = covariance @ weights
        after_sweep()
    return Posterior(weights, whitener)
