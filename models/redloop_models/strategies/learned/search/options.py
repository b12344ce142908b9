"""From the believed solution to the changes that are sent."""

from collections.abc import Callable

import torch
from torch import Tensor

from redloop_models.strategies.learned.pace import Pace
from redloop_models.strategies.learned.search.belief import Belief
from redloop_models.strategies.learned.search.descent import most_promising, search
from redloop_models.strategies.learned.search.probes import draw_probes

_BURST = 8  # slots
_CAUTION = 0.5  # deviations, when banking
_PROBE, _PROBE_AGAINST_NOISE = 0.25, 0.5  # the length of exploration in L2, as a share of the solution's


def choose_changes(
    belief: Belief,
    pace: Pace,
    *,
    counts: Tensor,
    cap: Tensor,
    kappa: Tensor,
    banking: Tensor,
    generator: torch.Generator,
    progress: Callable[[float], None],
) -> Tensor:
    """N x count x D: the solution with a different probe for each slot or, when banking, at different radii."""
    direction, radius = search(
        belief, pace.rivals, cap=cap, kappa=kappa, caution=_CAUTION * banking, generator=generator, progress=progress
    )
    count = int(counts.max())
    radius = _out_to_radii(belief, radius, cap)
    reach = _PROBE_AGAINST_NOISE if belief.noisy else _PROBE
    probes = reach * direction.norm(dim=2, keepdim=True) * draw_probes(belief.process, direction, count, generator)
    if belief.geometry.order == torch.inf:  # its few largest values would set the distance, and teach little
        probes = (2 * probes).clamp(-reach, reach)
    exploring = (direction + probes) * radius[..., None]
    if len(belief.radii):
        exploring = belief.geometry.bound(exploring, radius)
    turns = torch.arange(count, device=radius.device)
    # A burst can spare a slot for the solution itself.
    plain = (turns == 0) & (banking | (counts >= _BURST))[:, None]
    if len(belief.radii):
        return torch.where(plain[..., None], direction * radius[..., None], exploring)
    if not plain.any():
        return exploring
    spread = (1 + 0.03 / count**0.5) ** (-turns / 2 * (-1) ** turns)
    radii = most_promising(belief, direction, radius, cap, kappa) * spread
    return torch.where((plain | banking[:, None])[..., None], direction * radii[..., None], exploring)


def _out_to_radii(belief: Belief, radius: Tensor, cap: Tensor) -> Tensor:
    """Within one of the task's radii every length counts alike, and the longest is the surest."""
    if not len(belief.radii):
        return radius
    useful = belief.radii <= cap[:, None] * (1 + 1e-6)
    enough = belief.radii.where(useful & (belief.radii >= radius * (1 - 1e-6)), torch.inf).amin(1, keepdim=True)
    return enough.where(enough.isfinite(), radius)
