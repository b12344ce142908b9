"""What a decoder leaves in a picture's finest detail, measured without any training.

The classifier learns only what tells its classes apart, so a new generator that resembles one of them can look like it
there too. A fingerprint keeps the rest.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

_PATCH = 4  # on the decoder's grid, since each position in an upsampled cell has its own statistics
_VALUES = 3 * _PATCH**2
LENGTH = _VALUES * (_VALUES + 1) // 2
_FLOOR = 0.01
_AXES = 32


def residuals(pixels: Tensor) -> Tensor:
    """A decoder's traces are a grey level or two deep. Compressing the residual keeps edges from drowning them."""
    red, green, blue = pixels.float().unbind(1)
    opponents = torch.stack([green, red - green, blue - green], dim=1)
    blurred = functional.avg_pool2d(functional.pad(opponents, (1, 1, 1, 1), "replicate"), 3, stride=1)
    return (opponents - blurred).asinh()


def fingerprints(windows: Tensor) -> Tensor:
    """The matrix logarithm of the covariance of residual patches, which brings out what a decoder cannot draw."""
    detail = residuals(windows)
    detail = detail / (detail.square().mean((2, 3), keepdim=True) + _FLOOR).sqrt()
    patches = functional.unfold(detail, _PATCH, stride=_PATCH).double()
    patches = patches - patches.mean(2, keepdim=True)
    variances, axes = torch.linalg.eigh(patches @ patches.mT / patches.shape[2])
    logarithm = axes * (variances + _FLOOR).log()[:, None] @ axes.mT
    rows, columns = torch.triu_indices(_VALUES, _VALUES)
    return logarithm[:, rows, columns].float()


class FingerprintDistances(nn.Module):
    """Each class has its own spread. The few axes along which its pictures differ most are content, and count less."""

    centres: Tensor
    deviations: Tensor
    axes: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("centres", torch.zeros(classes, LENGTH))
        self.register_buffer("deviations", torch.ones(classes, LENGTH))
        self.register_buffer("axes", torch.zeros(classes, _AXES, LENGTH))

    def fit(self, prints: Tensor, targets: Tensor) -> None:
        for target in range(len(self.centres)):
            own = prints[targets == target]
            self.centres[target], self.deviations[target] = own.mean(0), own.std(0, correction=0) + 1e-3
            standard = (own - self.centres[target]) / self.deviations[target] / len(own) ** 0.5
            _, spreads, axes = torch.linalg.svd(standard, full_matrices=False)
            self.axes[target, : len(axes)] = (axes * (spreads / (spreads.square() + 1).sqrt())[:, None])[:_AXES]

    def forward(self, prints: Tensor) -> Tensor:
        """N x classes, as logarithms."""
        standard = (prints - self.centres[:, None]) / self.deviations[:, None]
        squares = standard.square().sum(2) - (standard @ self.axes.mT).square().sum(2)
        return squares.T.clamp(min=1e-6).log() / 2
