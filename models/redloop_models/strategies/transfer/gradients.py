"""Gradients of several surrogates, each through a view of the picture that is like the target's."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import product

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor
from torch.nn.functional import pad

from redloop_models.backbones.framed import FramedNetwork
from redloop_models.backbones.framing import Framing, usual_framing
from redloop_models.backbones.probes import SIDE
from redloop_models.devices import mixed_precision
from redloop_models.solvers.geometry import unit
from redloop_models.strategies.transfer.members import Member

_JITTER = 0.08  # of a side
_PATCHED_WEIGHT, _KIN_WEIGHT = 0.7, 2.0
_KIN_NOISE = 0.004  # hides the finest details of a backbone's gradient, which tuning does not keep
# A long change must look like something, so it gets gradients that hold at any scale and for a whole kind of class.
_FINE, _COARSE = 0.005, 0.02  # lengths in L2, between which these three set in
_BLUR, _LEAST_ZOOM, _TEMPERATURE = 1.8, 0.6, 3.0
_LATER_IN_LINF = 6

Loss = Callable[..., Tensor]
"""From a member's output and a `temperature` to the margin, as with `MarginLoss`."""


def sum_gradients(
    members: Sequence[Member],
    losses: Sequence[Loss],
    point: Callable[[Tensor | None], Tensor],
    passes: range,
    generator: np.random.Generator,
    framing: Framing | None = None,
    shape: Sequence[int] = (),
    coarse: float = 0,
) -> list[Tensor]:
    """Return each family's sum of unit gradients. A pass takes one from each group, whose members take turns.

    `point` gives the picture at which to take the next gradient, from the sum so far. `framing` is the target's,
    if it is known, and `shape` is then the original's. `coarse` is the `coarseness` of the change.
    """
    sums: dict[int, Tensor] = {}
    for turn, group in product(passes, dict.fromkeys(member.group for member in members)):
        places = [place for place, member in enumerate(members) if member.group == group]
        member = members[place := places[turn % len(places)]]
        rough = coarse * member.stranger
        picture = point(torch.stack([*sums.values()]).sum(0) if sums else None).detach()
        kept = _kept_share(picture, framing, shape, whole=(turn // 2 + turn + place) % 2 == 0)
        view = _random_view(picture, kept, 0 if member.patched else _JITTER, rough, generator)
        if member.kin and framing is not None:
            picture = picture + _KIN_NOISE * torch.from_numpy(generator.standard_normal(picture.shape, np.float32))
            view = partial(framing.view, size=FramedNetwork(member.surrogate, framing).size, shape=shape)
        with torch.enable_grad():
            logits = member_logits(member, view(picture.requires_grad_())) / _TEMPERATURE**rough
            gradient = torch.autograd.grad(losses[place](logits, temperature=1), picture)[0].nan_to_num(0, 0, 0)
        gradient = unit(torch.from_numpy(gaussian_filter(gradient, _BLUR * rough, mode="mirror", axes=(1, 2))))
        weight = _KIN_WEIGHT if member.kin else _PATCHED_WEIGHT if member.patched else 1
        sums[member.family] = weight * gradient + sums.get(member.family, 0)
    return [sums[family] for family in sorted(sums)]


def coarseness(length: float, norm: str) -> float:
    """Return 0 for a change that only the finest gradients can make short enough, and up to 1 for a long one."""
    length /= _LATER_IN_LINF if norm == "linf" else 1
    return float(np.interp(np.log(length), np.log([_FINE, _COARSE]), [0, 1]))


def member_logits(member: Member, picture: Tensor) -> Tensor:
    """Return a member's logits for one picture, over its own classes."""
    device = member.surrogate.mean.device
    with mixed_precision(device) if member.mixed else nullcontext():
        return member.surrogate(picture[None].to(device))[0].float().cpu()


def _kept_share(picture: Tensor, framing: Framing | None, shape: Sequence[int], *, whole: bool) -> np.ndarray:
    """Return the share of each side that the target is taken to see. Unless it is known, `whole` settles the guess."""
    if framing is None:
        framing, shape = Framing() if whole else usual_framing(picture.shape), picture.shape
    return SIDE / np.array(framing.resized_size(shape, (SIDE, SIDE)))


def _random_view(
    picture: Tensor, kept: np.ndarray, jitter: float, coarse: float, generator: np.random.Generator
) -> Callable[[Tensor], Tensor]:
    """Draw a view of that share of the picture, zoomed and shifted a little."""
    sides = np.array(picture.shape[1:])
    box = kept * sides * (1 + generator.uniform(-1.5, 1) * jitter)
    slack = jitter * box
    if coarse and generator.random() < coarse:
        cut = box * generator.uniform(0, 1 - _LEAST_ZOOM)
        box, slack = box - cut, slack + cut
    start = (sides - box) / 2 + generator.uniform(-0.5, 0.5, 2) * slack
    (top, left), (bottom, right) = (
        start.round().astype(int).tolist(),
        (sides - start - box).round().astype(int).tolist(),
    )
    return lambda pixels: pad(pixels, [-left, -right, -top, -bottom], mode="replicate")
