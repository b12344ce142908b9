"""Losses that make a classifier lose sight of objects, and that carry over to detectors. Higher is better."""

from collections.abc import Callable
from contextlib import nullcontext
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from redloop_models.devices import mixed_precision
from redloop_models.strategies.transfer.gradients import member_logits
from redloop_models.strategies.transfer.members import Member

_LEADING = 20  # of a classifier's classes, which together stand for the object
_JITTER = 0.08  # of a side
_LEAST_SIDE = 64


class ObjectView:
    """One classifier's look at objects and their surroundings: resized to `size`, shifted, and perhaps mirrored."""

    def __init__(
        self, member: Member, clean: Tensor, weights: Tensor, size: np.ndarray, generator: np.random.Generator
    ) -> None:
        """`weights` are 1 x H x W like the picture `clean`, and are 0 outside the objects' boxes."""
        network = copy(member.surrogate)
        network.any_size = network.resizable
        self._member = replace(member, surrogate=network)
        self._timm: Any = getattr(network.body, "network", None)
        self.has_maps = network.resizable and hasattr(self._timm, "forward_intermediates")
        top, bottom, left, right = generator.integers(0, int(_JITTER * min(clean.shape[1:])) + 1, 4).tolist()
        self._crop = np.s_[:, top : -bottom or None, left : -right or None]
        self._size = [max(round(side), _LEAST_SIDE) for side in size]
        self._mirrored = generator.random() < 0.5
        self.clean, self._weights = clean, weights

    def logits(self, picture: Tensor) -> Tensor:
        return member_logits(self._member, self._resized(picture)[0])

    def features(self, picture: Tensor) -> Tensor:
        """Return the C x H x W output of the stage before the last, which detectors' necks read too."""
        network = self._member.surrogate
        pixels = (self._resized(picture).to(network.mean.device) - network.mean) / network.deviation
        with mixed_precision(pixels.device) if self._member.mixed else nullcontext():
            (maps,) = self._timm.forward_intermediates(
                pixels.contiguous(memory_format=torch.channels_last),
                indices=[-2],
                stop_early=True,
                intermediates_only=True,
            )
        return maps[0].float().cpu()

    @cached_property
    def clean_features(self) -> Tensor:
        return self.features(self.clean)

    @property
    def parts(self) -> Tensor:
        """What sets each cell's clean features apart from the view's mean."""
        return self.clean_features - self.clean_features.mean((1, 2), keepdim=True)

    @cached_property
    def mask(self) -> Tensor:
        """The objects' weight in each cell of the features."""
        return interpolate(self._resized(self._weights), self.clean_features.shape[1:], mode="area")[0]

    @property
    def signature(self) -> Tensor:
        """The objects' mean features, less those of the whole view."""
        return (self.parts * self.mask).sum((1, 2)) / self.mask.sum().clamp(min=1e-6)

    def _resized(self, picture: Tensor) -> Tensor:
        resized = interpolate(picture[self._crop][None], self._size, mode="bilinear", antialias=True)
        return resized.flip(3) if self._mirrored else resized


ObjectLoss = Callable[[ObjectView, Tensor], Tensor]


def lose_classes(view: ObjectView, picture: Tensor) -> Tensor:
    """Lower the classes that lead in the clean view. It is the only loss that needs no feature maps."""
    clean, logits = view.logits(view.clean), view.logits(picture)
    return logits.mean() - logits[clean.topk(max(min(_LEADING, len(clean) // 5), 1)).indices].mean()


def lose_parts(view: ObjectView, picture: Tensor) -> Tensor:
    """In each cell of the objects, undo what sets it apart."""
    return -(view.features(picture) * view.parts * view.mask).sum()


def lose_nearby_parts(view: ObjectView, picture: Tensor) -> Tensor:
    """Undo the neighbouring cells' parts too, so that a part cannot merely move."""
    return -(view.features(picture) * avg_pool2d(view.parts, 3, 1, 1) * view.mask).sum()


def lose_activity(view: ObjectView, picture: Tensor) -> Tensor:
    """Quieten every channel that the objects excite, in and beside them."""
    return -(view.features(picture) * avg_pool2d(view.clean_features * view.mask, 3, 1, 1)).sum()


def become(other: ObjectView, view: ObjectView, picture: Tensor) -> Tensor:
    """Trade the object's mean features for those of another object, which the same classifier sees."""
    return (view.features(picture) * view.mask).sum((1, 2)) @ (other.signature - view.signature)
