"""BS-PGD: projected gradient descent with momentum (Dong et al., 2018) inside a binary search on epsilon."""

from collections.abc import Callable

import torch
from torch import Tensor

from redloop_models.devices import in_chunks
from redloop_models.solvers.diversity import draw_views
from redloop_models.solvers.geometry import lengths, per_image, project, unit
from redloop_models.solvers.gradient import MarginGradient
from redloop_models.solvers.problem import Problem, Solution

MOMENTUM = 0.9
TRAVEL = 2.5  # all steps together cover this many radii: enough to cross the ball
_RANDOM_START = 0.3  # radii


@torch.no_grad()
def pgd(
    slope: MarginGradient,
    epsilon: Tensor,
    start: Tensor,
    *,
    steps: int,
    diversity: float,
    generator: torch.Generator,
    after_step: Callable[[], None] = lambda: None,
) -> Tensor:
    """Raise each margin within a radius `epsilon`, from the change `start`. Returns the changes."""
    images = slope.problem.images
    change = project(start, images, epsilon)
    stride = per_image(TRAVEL * epsilon / steps)
    # Too faint to matter beside a gradient, but it leads the way where there is none.
    velocity = 1e-6 * unit(torch.randn(images.shape, generator=generator, device=images.device))
    for _ in range(steps):
        _, gradient = slope(images + change, draw_views(len(images), diversity, generator) if diversity else None)
        velocity = unit(gradient).add_(velocity, alpha=MOMENTUM)
        change = project(change.addcmul_(unit(velocity), stride), images, epsilon)
        after_step()
    return change


@torch.no_grad()
def bs_pgd(
    problem: Problem,
    epsilon: Tensor,
    kappa: Tensor,
    *,
    floor: Tensor | None = None,
    start: Tensor | None = None,
    steps: int = 20,
    searches: int = 8,
    restarts: int = 2,
    diversity: float = 0.0,
    mixed: bool = False,
    chunk: int = 64,
    seed: int = 0,
    progress: Callable[[float], None] = lambda share: None,
) -> Solution:
    """For each image, the smallest radius between `floor` and `epsilon` at which the margin exceeds `kappa`.

    Each of the `searches` runs `restarts` descents side by side: one from the best change so far, which
    is `start` at first, and the others from random points. `diversity` is the share of gradients taken
    through a random view. `mixed` allows bfloat16, and `chunk` descents run at once.
    """
    device, count = problem.images.device, len(problem.images)
    generator = torch.Generator(device).manual_seed(seed)
    floors = torch.zeros_like(epsilon) if floor is None else floor
    starts = torch.zeros_like(problem.images) if start is None else start

    def solve(rows: slice) -> Solution:
        images, size = problem.images[rows], rows.stop - rows.start
        each = torch.arange(size, device=device)
        slope = MarginGradient(problem[rows][each.repeat(restarts)], mixed=mixed)
        low, high, radius, best = floors[rows], epsilon[rows], epsilon[rows], starts[rows]
        found = torch.zeros(size, dtype=torch.bool, device=device)
        best_margin = torch.full((size,), -torch.inf, device=device)
        shares = iter(torch.linspace(rows.start / count, rows.stop / count, searches * steps + 1)[1:].tolist())
        for _ in range(searches):
            radii = radius.repeat(restarts)
            origins = unit(torch.randn(slope.problem.images.shape, generator=generator, device=device))
            origins *= per_image(_RANDOM_START * radii)
            origins[:size] = best
            changes = pgd(
                slope,
                radii,
                origins,
                steps=steps,
                diversity=diversity,
                generator=generator,
                after_step=lambda: progress(next(shares)),
            )
            margin, winner = slope.margin(slope.problem.images + changes).view(restarts, size).max(0)
            change = changes[winner * size + each]

            reached = margin > kappa[rows]
            better = torch.where(found, reached & (lengths(change) < lengths(best)), margin >= best_margin)
            best, best_margin = change.where(per_image(better), best), margin.where(better, best_margin)
            # Until an image is fooled at all, its searches go on improving the attempt at full radius.
            low, high = radius.where(found & ~reached, low), radius.where(reached, high)
            found = found | reached
            radius = ((low + high) / 2).where(found, high)
        return Solution((images + best).clamp(0, 1), found)

    return Solution.join(in_chunks(solve, count, max(1, chunk // restarts)))
