"""Find the smallest change that is believed to fool the target."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from redloop_models.strategies.learned.belief import Belief
from redloop_models.strategies.learned.pixels import realise

_CONTENDERS = 10  # the classes nearest the top, from which rivals are drawn


@dataclass(frozen=True, kw_only=True)
class Pace:
    rivals: tuple[int, ...]  # how many are still in the race at each step
    inertia: float  # how much of the last solution's direction a search starts with
    turn: float  # the first step's turn toward the gradient
    views: bool
    probe: float  # the length of exploration, as a share of the solution's


SMALL_IMAGES = Pace(rivals=(5, 2, 2, 1, 1, 1, 1), inertia=0, turn=0.5, views=False, probe=0.25)
# A step costs a hundred times more, so each round goes on from the last.
LARGE_IMAGES = Pace(rivals=(1, 1, 1, 1), inertia=3, turn=0.3, views=True, probe=0.1)


def search(
    belief: Belief,
    pace: Pace,
    *,
    cap: Tensor,
    kappa: Tensor,
    caution: Tensor,
    generator: torch.Generator,
    progress: Callable[[float], None],
) -> tuple[Tensor, Tensor]:
    """N x 1 x D directions and N x 1 radii, at most `cap`, at which the margin reaches `kappa`.

    Each step turns toward the gradient and takes a Newton step in the radius. The rivals that need the longest
    changes drop out on the way.
    """
    cap, kappa, views = cap[:, None], kappa[:, None], generator if pace.views else None
    rivals = _choose_rivals(belief, 1 if belief.targeted else pace.rivals[0], generator)
    start = (belief.anchor * (1 if pace.inertia else 0.7)).expand(-1, rivals.shape[1], -1)
    margin, gradient = belief.margin(start, rivals, caution * 0, views)
    gradient = _feasible(gradient, belief.originals + start)
    direction = normalize(pace.inertia * normalize(start, dim=2) + normalize(gradient, dim=2), dim=2)
    needed = ((gradient * start).sum(2) + kappa - margin) / _slope(gradient, direction)
    radius = needed.maximum(0.2 * start.norm(dim=2) + 1e-4).minimum(cap)

    for step, count in enumerate(pace.rivals[1:]):
        progress(step / len(pace.rivals))
        kept = needed.topk(min(count, needed.shape[1]), largest=False).indices
        rivals, radius = rivals.gather(1, kept), radius.gather(1, kept)
        direction = direction.take_along_dim(kept[..., None], 1)
        changes = realise(belief.originals, direction * radius[..., None], eight_bit=belief.eight_bit)
        margin, gradient = belief.margin(changes, rivals, caution, views)
        gradient = _feasible(gradient, belief.originals + changes)
        needed = radius + (kappa - margin) / _slope(gradient, direction)
        radius = needed.clamp(radius / 2, radius * 1.5).minimum(cap)
        turn = pace.turn * (1 - step / (len(pace.rivals) - 1))
        direction = normalize(direction + turn * normalize(gradient, dim=2), dim=2)
    return direction, radius


def most_promising(belief: Belief, direction: Tensor, radius: Tensor, cap: Tensor, kappa: Tensor) -> Tensor:
    """N x 1: the radius, near the given one, whose gain on `cap` times its chance of fooling is greatest."""
    radii = radius * torch.linspace(0.85, 1.15, 13, device=radius.device)
    radii = radii * (0.998 * cap[:, None] / radii[:, -1:]).clamp(max=1)
    changes = realise(belief.originals, direction * radii[..., None], eight_bit=belief.eight_bit)
    leads, deviations = belief.leads(changes)
    sign = -1 if belief.targeted else 1
    scores = (leads - sign * kappa.view(-1, 1, 1)) / deviations
    scores = scores.scatter(2, belief.own.view(-1, 1, 1).expand(-1, radii.shape[1], 1), -torch.inf)
    # Where nothing has a chance, the longest is the least hopeless.
    chance = torch.special.ndtr(sign * scores.amax(2)) + 1e-9 * (radii / cap[:, None]) ** 30
    return radii.gather(1, (chance * (cap[:, None] - radii)).argmax(1, keepdim=True))


def _choose_rivals(belief: Belief, count: int, generator: torch.Generator) -> Tensor:
    """N x count: the two classes that came closest last time, and others by lot."""
    leads = belief.anchor_leads.scatter(1, belief.own[:, None], -torch.inf)
    contenders = leads.topk(min(_CONTENDERS, leads.shape[1] - 1)).indices
    merit = torch.rand(contenders.shape, generator=generator)
    merit[:, 0], merit[:, 1:2] = 3, 2
    return contenders.gather(1, merit.topk(min(count, merit.shape[1])).indices.to(leads.device))


def _feasible(gradient: Tensor, pixels: Tensor) -> Tensor:
    return gradient * ~(((pixels <= 1e-6) & (gradient < 0)) | ((pixels >= 1 - 1e-6) & (gradient > 0)))


def _slope(gradient: Tensor, direction: Tensor) -> Tensor:
    return (gradient * direction).sum(2).maximum(0.3 * gradient.norm(dim=2)) + 1e-9
