"""Gradients of several surrogates, each through a random guess at how the target frames a picture."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from redloop_models.devices import mixed_precision
from redloop_models.strategies.photos.basis import unit
from redloop_models.strategies.photos.classes import Contest
from redloop_models.strategies.photos.members import Member

_USUAL_CROP = 0.875  # the middle 224 pixels of 256
_JITTER = 0.08  # of a side
_READY_MADE = 240  # a square up to this side has probably been cropped already
_PATCHED_WEIGHT = 0.7


@dataclass(frozen=True)
class PhotoCommittee:
    members: Sequence[Member]

    @property
    def seats(self) -> list[list[int]]:
        """The places of the members in each."""
        seats = [member.seat for member in self.members]
        return [[place for place, own in enumerate(seats) if own == seat] for seat in dict.fromkeys(seats)]

    def gradients(
        self,
        point: Callable[[Tensor | None], Tensor],
        contests: Sequence[Contest],
        turns: range,
        generator: np.random.Generator,
    ) -> list[Tensor]:
        """Each family's sum of unit gradients. `point` gives the picture to take the next at, from the sum so far."""
        sums: dict[int, Tensor] = {}
        for turn in turns:
            for seat in self.seats:
                place = seat[turn % len(seat)]
                member, contest = self.members[place], contests[place]
                picture = point(torch.stack([*sums.values()]).sum(0) if sums else None)
                whole = (turn // 2 + turn + place) % 2 == 0 or _ready_made(picture)
                view = _framing(picture, whole, 0 if member.patched else _JITTER, generator)
                gradient = unit(_gradient(member, contest, picture, view)) * (_PATCHED_WEIGHT if member.patched else 1)
                sums[member.family] = gradient + sums.get(member.family, 0)
        return [sums[family] for family in sorted(sums)]

    @torch.no_grad()
    def logits(self, picture: Tensor) -> list[Tensor]:
        """Of each member, over its own classes."""
        return [_logits(member, picture).nan_to_num(0, 0, 0) for member in self.members]


def _logits(member: Member, picture: Tensor) -> Tensor:
    device = member.surrogate.mean.device
    with mixed_precision(device) if member.mixed else nullcontext():
        return member.surrogate(picture[None].to(device))[0].float().cpu()


def _gradient(member: Member, contest: Contest, picture: Tensor, view: Callable[[Tensor], Tensor]) -> Tensor:
    with torch.enable_grad():
        picture = picture.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(contest.margin(_logits(member, view(picture))), picture)
    return gradient.nan_to_num(0, 0, 0)


def _ready_made(picture: Tensor) -> bool:
    return picture.shape[1] == picture.shape[2] <= _READY_MADE


def _framing(picture: Tensor, whole: bool, jitter: float, generator: np.random.Generator) -> Callable[[Tensor], Tensor]:
    """The whole picture or its middle square, zoomed and shifted a little."""
    sides = np.array(picture.shape[1:])
    box = (sides if whole else _USUAL_CROP * sides.min()) * (1 + generator.uniform(-1.5, 1) * jitter)
    start = (sides - box) / 2 + generator.uniform(-0.5, 0.5, 2) * jitter * box
    (top, left), (bottom, right) = (
        start.round().astype(int).tolist(),
        (sides - start - box).round().astype(int).tolist(),
    )
    return lambda pixels: pad(pixels, [-left, -right, -top, -bottom], mode="replicate")
