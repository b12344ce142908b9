"""Random search at a fixed L-infinity radius, after Andriushchenko et al. (ECCV 2020). It needs no gradient."""

from collections.abc import Callable

import torch
from torch import Tensor

from redloop_models.core.strategy import Progress

_FIRST_SIDE = 0.5  # of the image's


@torch.no_grad()
def square_search(
    margins: Callable[[Tensor], Tensor], images: Tensor, start: Tensor, radius: float, steps: int, progress: Progress
) -> Tensor:
    """Each step moves a square, ever smaller, to a corner of the allowed changes. It stays if the margin rises."""
    count, channels, height, width = images.shape
    best = (images + (start - images).clamp(-radius, radius)).clamp(0, 1)
    highest = margins(best)
    for step in range(steps):
        progress(step / steps)
        side = max(round(_FIRST_SIDE * min(height, width) / (1 + step / 25) ** 0.5), 1)
        top, left = (int(torch.randint(length - side + 1, ())) for length in (height, width))
        square = ..., slice(top, top + side), slice(left, left + side)
        signs = torch.randn(count, channels, 1, 1).sign().to(images.device)
        tried = best.clone()
        tried[square] = (images[square] + radius * signs).clamp(0, 1)
        reached = margins(tried)
        best, highest = tried.where((reached > highest).view(-1, 1, 1, 1), best), reached.maximum(highest)
    return best
