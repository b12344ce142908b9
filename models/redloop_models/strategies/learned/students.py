"""Small networks that are trained from nothing on the target's replies."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

Weights = dict[str, Tensor]


@dataclass(frozen=True)
class Design:
    """3 x 3 convolutions, each with a width and a way to halve the resolution after it, or none."""

    layers: tuple[tuple[int, str], ...]

    def initial(self, channels: int, classes: int, generator: torch.Generator) -> Weights:
        weights = {}
        for depth, (width, _) in enumerate(self.layers):
            weights[f"filters{depth}"] = (
                torch.randn(width, channels, 3, 3, generator=generator) / (4.5 * channels) ** 0.5
            )
            weights[f"bias{depth}"] = torch.zeros(width)
            channels = width
        weights["head"] = torch.randn(classes, channels, generator=generator) / channels**0.5
        return weights

    def __call__(self, weights: Weights, images: Tensor) -> Tensor:
        hidden = images.contiguous(memory_format=torch.channels_last)
        for depth, (_, halving) in enumerate(self.layers):
            stride = 2 if halving == "stride" else 1
            hidden = functional.conv2d(hidden, weights[f"filters{depth}"], weights[f"bias{depth}"], stride, 1)
            hidden = functional.silu(hidden)
            if halving == "mean":
                hidden = functional.avg_pool2d(hidden, 2, ceil_mode=True)
        with torch.autocast(images.device.type, enabled=False):
            return hidden.float().mean((2, 3)) @ weights["head"].T


DESIGNS = {"smooth": Design(((16, "mean"), (32, "mean"), (64, "none")))}
