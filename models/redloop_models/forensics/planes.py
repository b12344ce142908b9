"""The crops and colour planes in which traces are looked for."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_YCBCR = torch.tensor([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]])


def luma_chroma(pixels: Tensor) -> Tensor:
    """RGB as float YCbCr on the same scale, unrounded."""
    return torch.einsum("pc,...chw->...phw", _YCBCR.to(pixels.device), pixels.float())


def centre_crop(picture: np.ndarray, largest: int, smallest: int) -> np.ndarray:
    """The middle of a 3 x H x W picture, mirrored outwards if it is too small. Resizing would blur its noise."""
    top, left = (max(0, (length - largest) // 2) for length in picture.shape[1:])
    crop = picture[:, top : top + largest, left : left + largest]
    return np.pad(crop, [(0, 0), *((0, max(0, smallest - length)) for length in crop.shape[1:])], mode="symmetric")


def local_mean(planes: Tensor, width: int, padding: str = "reflect") -> Tensor:
    """A box filter as sums of shifted views, which on a CPU is faster than pooling."""
    means = functional.pad(planes, (width // 2,) * 4, mode=padding)
    for axis in (1, 2):
        first, *others = (means.narrow(axis, shift, planes.shape[axis]) for shift in range(width))
        means = sum(others, first)
    return means / width**2


def compressed(values: Tensor) -> Tensor:
    """The inverse hyperbolic sine, which keeps edges from drowning faint detail. Torch's own is slower on a CPU."""
    return (values.square() + 1).sqrt_().add_(values.abs()).log_().copysign_(values)
