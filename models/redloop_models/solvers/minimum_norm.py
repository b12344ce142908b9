"""The nearest point across a model's boundary, by sliding along it. No search on epsilon is needed."""

from collections.abc import Callable

import torch

from redloop_models.devices import in_chunks
from redloop_models.solvers.geometry import lengths, per_image, unit
from redloop_models.solvers.gradient import MarginGradient
from redloop_models.solvers.problem import Problem, Solution

_PULL = 0.7  # the share of the sideways change that the first step takes back
_OVERSHOOT = 0.5  # early steps land well past the boundary, where the gradient is less ragged
_LONGEST_STEP = 0.05  # per pixel: where the model is flat, the linearised boundary is absurdly far


@torch.no_grad()
def minimum_norm(
    problem: Problem,
    *,
    steps: int = 30,
    chunk: int = 64,
    progress: Callable[[float], None] = lambda share: None,
) -> Solution:
    """Each step goes to the linearised boundary, as DeepFool does, and then along it toward the original.

    It runs in float32, since its changes are often too small for bfloat16 to see.
    """
    count = len(problem.images)
    longest = _LONGEST_STEP * problem.images[0].numel() ** 0.5

    def solve(rows: slice) -> Solution:
        slope, images = MarginGradient(problem[rows], mixed=False), problem.images[rows]
        current, best = images, images
        best_length = torch.full((len(images),), torch.inf, device=images.device)
        for step in range(steps + 1):
            margin, gradient = slope(current) if step < steps else (slope.margin(current), images)
            change = current - images
            length = lengths(change)
            better = (margin > 0) & (length < best_length)
            best = current.where(per_image(better | best_length.isinf()), best)
            best_length = length.where(better, best_length)
            if step == steps:
                break
            # A pixel that rests against the edge of its range cannot help.
            gradient = gradient * ~torch.where(gradient > 0, current >= 1, current <= 0)
            normal, left = unit(gradient), 1 - step / steps
            across = (-margin / lengths(gradient)).nan_to_num(0, 0, 0).clamp(-longest, longest)
            across += _OVERSHOOT * (left**4 + 0.005) * length
            along = change - normal * per_image((change * normal).sum((1, 2, 3)))
            current = (current + normal * per_image(across) - _PULL * left**2 * along).clamp(0, 1)
            progress((rows.start + len(images) * (step + 1) / steps) / count)
        return Solution(best, best_length.isfinite())

    return Solution.join(in_chunks(solve, count, chunk))
