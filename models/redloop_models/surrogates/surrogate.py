"""A classifier made ready for attack."""

from collections.abc import Sequence
from copy import copy, deepcopy
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from redloop_models.surrogates.folding import fold_batch_norm


class Surrogate(nn.Module):
    """A frozen copy of a network: eval mode, batch norm folded, channels-last.

    It takes N x C x H x W images in [0, 1], grey or RGB and of any size. Campaigns share surrogates,
    so nothing changes one: `at` and `on` return others.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        name: str,
        body: nn.Module,
        head: nn.Linear,
        *,
        size: tuple[int, int],
        mean: Sequence[float] = (0.0, 0.0, 0.0),
        deviation: Sequence[float] = (1.0, 1.0, 1.0),
        resizable: bool = False,
    ) -> None:
        """`body` maps normalised images of `size`, with a channel for each entry of `mean`, to N x F features."""
        super().__init__()
        self.name, self.size, self.resizable = name, size, resizable
        probe = torch.randn(1, len(mean), *size, generator=torch.Generator().manual_seed(0))
        self.body = fold_batch_norm(body, probe)
        self.head = deepcopy(head)
        self.register_buffer("mean", torch.tensor(mean).view(1, -1, 1, 1))
        self.register_buffer("deviation", torch.tensor(deviation).view(1, -1, 1, 1))
        self.to(memory_format=torch.channels_last)
        self.requires_grad_(False).eval()

    @property
    def classes(self) -> int:
        return self.head.out_features

    def features(self, images: Tensor) -> Tensor:
        """N x F: what the head sees."""
        if self.mean.shape[1] == 1:
            images = images.mean(1, keepdim=True)
        # Normalising commutes with resizing, and broadcasts grey to RGB.
        images = ((images - self.mean) / self.deviation).contiguous(memory_format=torch.channels_last)
        if images.shape[2:] != self.size:
            shrinks = images.shape[2] > self.size[0] or images.shape[3] > self.size[1]
            images = interpolate(images, self.size, mode="bilinear", antialias=shrinks)
        return self.body(images)

    def forward(self, images: Tensor) -> Tensor:
        """N x classes: logits over the surrogate's own classes, which need not be the target's."""
        return self.head(self.features(images))

    def train(self, mode: bool = True) -> Self:
        """Stay in eval mode, even inside a module that is being trained."""
        return super().train(False)

    def at(self, side: int) -> Self:
        """The same weights on images resized to `side` pixels square, if the network allows another size."""
        if not self.resizable:
            return self
        view = copy(self)
        view.size = (side, side)
        return view

    def on(self, device: torch.device) -> Self:
        """This surrogate if it is on `device` already, or else a copy there."""
        here = self.mean.device
        return self if here.type == device.type and device.index in (None, here.index) else deepcopy(self).to(device)
