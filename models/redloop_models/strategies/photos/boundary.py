"""A Gaussian process of one image's margin near its boundary."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from redloop_models.strategies.photos.basis import Basis

# Standard deviations, in progress.
_OFFSET, _BEND, _FAR, _EXACT, _LABEL_BLUR = 0.3, 0.1, 0.25, 0.004, 0.01
_BEND_REACH = 0.6
_STEP = 0.8  # of the fitted correction, since a margin gains less from a change than its slope promises
_POWER_ITERATIONS = 6
_SWEEPS = 12


@dataclass(frozen=True)
class Outcomes:
    """Changes are in units of the distance to the boundary. Progress is 0 at the original and 1 at the boundary."""

    features: Tensor
    sketches: Tensor
    progress: Tensor
    exact: Tensor  # otherwise only the side of the boundary is known
    noise: float


class MarginProcess:
    """progress(d) = g . d + offset + bend(d), with g from the basis and a bend that is smooth in d.

    Replies that give only a side enter by expectation propagation (Minka, 2001).
    """

    def __init__(self, basis: Basis, replies: Outcomes) -> None:
        self._basis, self._replies = basis, replies
        self._spread = basis.covariance(replies.features).flatten(1)
        prior = self._kernel(replies.features, replies.sketches)
        expected = (replies.features.flatten(1) @ basis.mean.flatten()).double()
        values, variances = _sites(prior, expected, replies)
        self._inverse = torch.linalg.inv(prior + variances.diag())
        self._duals = self._inverse @ (values - expected)
        self.weights = basis.mean + _STEP * (self._duals.float() @ self._spread).view_as(basis.mean)

    def predict(self, features: Tensor, sketch: Tensor) -> tuple[float, float]:
        """The mean and deviation of one change's progress."""
        across = self._kernel(features[None], sketch[None])[0]
        own = (self._basis.covariance(features[None]) * features).sum() + _OFFSET**2 + _BEND**2
        mean = (features * self._basis.mean).sum() + across @ self._duals
        return float(mean), math.sqrt(max(float(own - across @ self._inverse @ across), _EXACT**2))

    def probe(self, start: Tensor, others: list[Tensor]) -> Tensor:
        """Unit weights along which the gradient is least known, at right angles to `others`."""
        basis, probe = self._basis, start
        for _ in range(_POWER_ITERATIONS):
            features = basis.features_of(probe)
            explained = (self._inverse @ (self._spread @ features.flatten()).double()).float() @ self._spread
            probe = basis.covariance(features[None])[0] - explained.view_as(probe)
            for other in others:
                probe = probe - other * (probe * basis.features_of(other)).sum()
            probe = probe / basis.length(probe)
        return probe

    def _kernel(self, features: Tensor, sketches: Tensor) -> Tensor:
        linear = features.flatten(1).double() @ self._spread.double().T
        squares = torch.cdist(sketches.double(), self._replies.sketches.double()).square()
        return linear + _OFFSET**2 + _BEND**2 * (-squares / (2 * _BEND_REACH**2)).exp()


def _sites(prior: Tensor, expected: Tensor, replies: Outcomes) -> tuple[Tensor, Tensor]:
    """Each reply as a value with a variance. One that is far from the boundary says less about it."""
    progress, exact = replies.progress.double(), replies.exact
    variances = (_FAR * (progress - 1).abs() ** 1.5) ** 2 + _EXACT**2 + replies.noise**2
    variances = variances + 1e-5 * prior.diagonal()
    if exact.all():
        return progress, variances
    side, blur = torch.where(progress > 1, 1.0, -1.0), _LABEL_BLUR**2 + replies.noise**2 + 1e-5 * prior.diagonal()
    precisions = torch.where(exact, 1 / variances, 1e-4)
    pulls = precisions * torch.where(exact, progress, 1)
    for _ in range(_SWEEPS):
        inverse = torch.linalg.inv(prior + (1 / precisions).diag())
        # What the other replies say of each.
        variance = (1 / inverse.diagonal() - 1 / precisions).clamp(min=1e-8)
        mean = pulls / precisions - inverse @ (pulls / precisions - expected) / inverse.diagonal()
        spread = (variance + blur).sqrt()
        lead = (side * (mean - 1) / spread).clamp(min=-3)
        ratio = (-(lead**2) / 2 - torch.special.log_ndtr(lead)).exp() / math.sqrt(2 * math.pi)
        shrink = ratio * (lead + ratio) / spread**2
        precision = (shrink / (1 - variance * shrink)).clamp(min=1e-4)
        pull = precision * mean + side * ratio / spread * (1 + variance * precision)
        precisions = precisions.where(exact, precisions.lerp(precision, 0.5))
        pulls = pulls.where(exact, pulls.lerp(pull, 0.5))
    return pulls / precisions, 1 / precisions
