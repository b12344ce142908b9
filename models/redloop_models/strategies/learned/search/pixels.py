"""Turn a wanted change into one that can be sent."""

import torch
from torch import Tensor

from redloop_models.core.history import Task


def realise(originals: Tensor, changes: Tensor, task: Task) -> Tensor:
    """Keep the pixels in [0, 1] and, for an 8-bit target, on the grid. Both take their last axis as the image.

    Plain rounding erases a change of under half a level a pixel. So in L2 the change is first scaled until the rounded
    one is as long as the wanted one, which spends its length on the pixels that it would have moved most.
    """
    changes = (originals + changes).clamp(0, 1) - originals
    if not task.medium.eight_bit:
        return changes

    def rounded(scale: Tensor) -> Tensor:
        return ((originals + changes * scale).clamp(0, 1) * 255).round() / 255 - originals

    if task.distance.name == "linf":
        return rounded(1 / (255 * changes.abs().amax(-1, keepdim=True)).clamp(1e-9, 1))
    length = changes.norm(dim=-1, keepdim=True)
    octaves, step = torch.full_like(length, 7), 8.0
    for _ in range(12):
        step /= 2
        long_enough = rounded((octaves - step).exp2()).norm(dim=-1, keepdim=True) >= length
        octaves = torch.where(long_enough, octaves - step, octaves)
    # With radii to stay within, too short is better than too long.
    return rounded((octaves - step * bool(task.radii)).exp2())
