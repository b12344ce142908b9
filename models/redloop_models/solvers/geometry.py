"""L2 arithmetic on batches of images. None of it waits for the device."""

import torch
from torch import Tensor


def per_image(values: Tensor) -> Tensor:
    """N values, shaped to broadcast over N images."""
    return values.view(-1, 1, 1, 1)


def lengths(changes: Tensor) -> Tensor:
    return torch.linalg.vector_norm(changes, dim=(1, 2, 3))


def unit(changes: Tensor) -> Tensor:
    """Each change at length 1; zero stays zero."""
    return changes / per_image(lengths(changes).clamp(min=1e-20))


def project(changes: Tensor, images: Tensor, radius: Tensor) -> Tensor:
    """Bring each change within its radius, and the changed image within [0, 1]."""
    shrink = (radius / lengths(changes).clamp(min=1e-20)).clamp(max=1)
    return torch.addcmul(images, changes, per_image(shrink)).clamp_(0, 1).sub_(images)
