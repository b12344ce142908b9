"""Turn a wanted change into one that can be sent."""

import torch
from torch import Tensor


def realise(originals: Tensor, changes: Tensor, *, eight_bit: bool) -> Tensor:
    """Keep the pixels in [0, 1] and, if `eight_bit`, on the grid. Both take their last axis as the image.

    Plain rounding erases a change of under half a level a pixel. So the change is first scaled until the rounded
    one is as long as the wanted one, which spends its length on the pixels that it would have moved most.
    """
    changes = (originals + changes).clamp(0, 1) - originals
    if not eight_bit:
        return changes

    def rounded(octaves: Tensor) -> Tensor:
        return ((originals + changes * octaves.exp2()).clamp(0, 1) * 255).round() / 255 - originals

    length = changes.norm(dim=-1, keepdim=True)
    octaves, step = torch.full_like(length, 7), 8.0
    for _ in range(12):
        step /= 2
        octaves = torch.where(rounded(octaves - step).norm(dim=-1, keepdim=True) >= length, octaves - step, octaves)
    return rounded(octaves)
