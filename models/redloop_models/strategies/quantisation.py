"""Scales a change so that it keeps its length through clipping, rounding to 8 bits, or JPEG."""

import math

import torch
from torch import Tensor

from redloop_models.core.pictures import Medium
from redloop_models.strategies.line_search import bisect

_SAMPLE = 40_000  # values of a large image, on which the scale is found
_JPEG_PIXELS = 640 * 640
_SAMPLING_ERROR = 0.02
_IMAGE = (-3, -2, -1)


def quantise(originals: Tensor, changes: Tensor, medium: Medium, norm: str, limit: float = math.inf) -> Tensor:
    """Return ... x C x H x W changes that arrive as long as these are, and within `limit` of the diagonal.

    Rounding erases any value under half a level, so the values that are largest are made to carry the whole length.
    A JPEG is made of one image at a time, and its change is returned as it is before the compression.
    """
    jpeg = medium.jpeg_quality is not None
    if not medium.eight_bit and not jpeg:
        clipped = encode(originals + changes, medium) - originals
        if norm == "linf" or bool((_size(clipped, "l2") >= 0.9999 * _size(changes, "l2")).all()):
            return clipped
    elif norm == "linf" and not jpeg:
        shrunk = (255 * _size(changes, norm)).clamp(1e-9, 1)
        return _encode_in_place(originals.addcdiv(changes, shrunk), medium).sub_(originals)

    original, change = (_sample(each, jpeg) for each in (originals, changes))
    limit *= 1 - _SAMPLING_ERROR * (original.numel() < originals.numel())
    clean, wanted = encode(original, medium), _size(change, "l2")

    def is_outside(arrived: Tensor) -> Tensor:
        return _size(arrived - original, norm) > limit

    def is_enough(gain: Tensor) -> Tensor:
        arrived = encode(original + gain * change, medium)
        long_enough = _size(arrived - clean, "l2") >= wanted
        return long_enough | is_outside(arrived) if limit < math.inf else long_enough

    least, most, steps = (1 / 64, 8, 8) if jpeg else (0.5, 128, 13)
    low, high = bisect(is_enough, torch.full_like(wanted, least), torch.full_like(wanted, most), steps)
    gain = torch.where(is_outside(encode(original + high * change, medium)), low, high)
    return gain * changes if jpeg else _encode_in_place(originals.addcmul(gain, changes), medium).sub_(originals)


def encode(pixels: Tensor, medium: Medium) -> Tensor:
    """Return what the target will see of these pixels."""
    if medium.jpeg_quality is not None:
        return torch.from_numpy(medium.carry(pixels.numpy()).pixels)
    return _encode_in_place(pixels.clone(), medium)


def _encode_in_place(pixels: Tensor, medium: Medium) -> Tensor:
    pixels.clamp_(0, 1)
    return pixels.mul_(255).round_().div_(255) if medium.eight_bit else pixels


def thinned(pixels: Tensor) -> Tensor:
    """Keep every so many rows and columns of a large image. Unlike resizing, that stays on the 8-bit grid."""
    every = math.ceil(math.sqrt(pixels.shape[-2:].numel() / _JPEG_PIXELS))
    return pixels[..., ::every, ::every]


def _sample(pixels: Tensor, jpeg: bool) -> Tensor:
    if jpeg:
        return thinned(pixels)
    return pixels.flatten(-3)[..., None, None, :: pixels.shape[-3:].numel() // _SAMPLE | 1].contiguous()


def _size(changes: Tensor, norm: str) -> Tensor:
    return changes.abs().amax(_IMAGE, True) if norm == "linf" else changes.square().mean(_IMAGE, True).sqrt()
