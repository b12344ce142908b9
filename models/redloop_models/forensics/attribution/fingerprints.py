"""What a decoder leaves in a picture's finest detail, measured without any training.

The classifier learns only what tells its classes apart, so a new generator that resembles one of them can look like it
there too. A fingerprint keeps the rest.
"""

import torch
from torch import Tensor, nn

from redloop_models.forensics.planes import compressed, local_mean

_PATCH = 4  # on the decoder's grid, since each position in an upsampled cell has its own statistics
_VALUES = 3 * _PATCH**2
LENGTH = _VALUES * (_VALUES + 1) // 2
_FLOOR = 0.01
_AXES = 32


def residuals(pixels: Tensor) -> Tensor:
    """A decoder's traces are a grey level or two deep. Compressing the residual keeps edges from drowning them."""
    red, green, blue = pixels.float().unbind(1)
    opponents = torch.stack([green, red - green, blue - green], dim=1)
    blurred = local_mean(opponents.flatten(0, 1), 3, padding="replicate").view(opponents.shape)
    return compressed(opponents - blurred)


def fingerprints(window: Tensor, *, every_offset: bool) -> Tensor:
    """Offsets x LENGTH: the covariance of residual patches, which brings out what a decoder cannot draw.

    A cropped picture has its grid at an unknown offset, so there can be a row for each.
    """
    detail = residuals(window[None])[0]
    detail = detail / (detail.square().mean((1, 2), keepdim=True) + _FLOOR).sqrt()
    offsets = range(_PATCH if every_offset else 1)
    patches = (patches_of(detail[:, y:, x:], _PATCH, _PATCH) for y in offsets for x in offsets)
    return torch.stack([log_covariance(each, _FLOOR) for each in patches])


def patches_of(planes: Tensor, side: int, stride: int) -> Tensor:
    """Values x patches."""
    return planes.unfold(1, side, stride).unfold(2, side, stride).permute(0, 3, 4, 1, 2).flatten(3).flatten(0, 2)


def log_covariance(patches: Tensor, floor: float) -> Tensor:
    """The upper triangle of the matrix logarithm of the covariance of values x patches."""
    patches = patches - patches.mean(1, keepdim=True)
    variances, axes = torch.linalg.eigh((patches @ patches.T / patches.shape[1]).double())
    rows, columns = torch.triu_indices(len(axes), len(axes))
    return (axes * (variances.clamp(min=0) + floor).log() @ axes.T)[rows, columns].float()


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
