"""Find the smallest change that is believed to fool the target."""

from collections.abc import Callable

import torch
from torch import Tensor

from redloop_models.solvers.geometry import feasible
from redloop_models.strategies.learned.search.belief import Belief

_CONTENDERS = 10  # the classes nearest the top, from which rivals are drawn
_TURN = 0.5  # the first step's turn toward the gradient


def search(
    belief: Belief,
    race: tuple[int, ...],
    *,
    cap: Tensor,
    kappa: Tensor,
    caution: Tensor,
    generator: torch.Generator,
    progress: Callable[[float], None],
) -> tuple[Tensor, Tensor]:
    """N x 1 x D directions and N x 1 radii, at most `cap`, at which the margin reaches `kappa`.

    Each step turns toward the gradient and takes a Newton step in the radius. The rivals that need the longest
    changes drop out on the way: `race` says how many are left at each step.
    """
    cap, kappa, geometry = cap[:, None], kappa[:, None], belief.geometry
    rivals = _choose_rivals(belief, race[0] if belief.any_rival else 1, generator)
    start = (0.7 * belief.anchor).expand(-1, rivals.shape[1], -1)
    margin, gradient = belief.margin(start, rivals, caution * 0)
    # Too faint to matter beside a gradient, but it leads the way where there is none.
    gradient = gradient + 1e-12 * torch.randn(gradient.shape[2], generator=generator).to(gradient.device)
    direction = geometry.steepest(gradient, belief.originals + start)
    gradient = feasible(gradient, belief.originals + start)
    needed = ((gradient * start).sum(2) + kappa - margin) / _slope(belief, gradient, direction)
    radius = needed.maximum(0.2 * geometry.length(start) + 1e-4).minimum(cap)

    for step, count in enumerate(race[1:]):
        progress(step / len(race))
        kept = needed.topk(min(count, needed.shape[1]), largest=False).indices
        rivals, radius = rivals.gather(1, kept), radius.gather(1, kept)
        direction = direction.take_along_dim(kept[..., None], 1)
        changes = belief.realise(direction * radius[..., None])
        margin, gradient = belief.margin(changes, rivals, caution)
        pixels = belief.originals + changes
        needed = radius + (kappa - margin) / _slope(belief, feasible(gradient, pixels), direction)
        radius = needed.clamp(radius / 2, radius * 1.5).minimum(cap)
        turn = _TURN * (1 - step / (len(race) - 1))
        direction = geometry.turn(direction, geometry.steepest(gradient, pixels), turn)
    return direction, radius


def most_promising(belief: Belief, direction: Tensor, radius: Tensor, cap: Tensor, kappa: Tensor) -> Tensor:
    """N x 1: the radius, near the given one, whose gain on `cap` times its chance of fooling is greatest."""
    radii = radius * torch.linspace(0.85, 1.15, 13, device=radius.device)
    radii = radii * (0.998 * cap[:, None] / radii[:, -1:]).clamp(max=1)
    if belief.counts_levels:
        levels = (255 * radii).ceil().minimum((255 * cap[:, None] - 0.5).floor()).clamp(min=1)
        radii = levels / 255
    # Where nothing has a chance, the longest is the least hopeless.
    chance = belief.chance(belief.realise(direction * radii[..., None]), kappa) + 1e-9 * (radii / cap[:, None]) ** 30
    return radii.gather(1, (chance * (cap[:, None] - radii)).argmax(1, keepdim=True))


def _choose_rivals(belief: Belief, count: int, generator: torch.Generator) -> Tensor:
    """N x count: the two classes that came closest last time, and others by lot."""
    leads = belief.anchor_leads.scatter(1, belief.own[:, None], -torch.inf)
    contenders = leads.topk(min(_CONTENDERS, leads.shape[1] - 1)).indices
    merit = torch.rand(contenders.shape, generator=generator)
    merit[:, 0], merit[:, 1:2] = 3, 2
    return contenders.gather(1, merit.topk(min(count, merit.shape[1])).indices.to(leads.device))


def _slope(belief: Belief, gradient: Tensor, direction: Tensor) -> Tensor:
    return (gradient * direction).sum(2).maximum(0.3 * belief.geometry.rise(gradient)) + 1e-9
