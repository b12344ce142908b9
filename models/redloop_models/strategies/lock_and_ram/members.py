"""Which surrogates attack, and at what resolution."""

from collections.abc import Sequence

import torch

from redloop_models.surrogates import Surrogate, load_timm

UPSCALED = ("timm/resnet50.a1_in1k", "timm/densenet121.ra_in1k", "timm/vgg16.tv_in1k", "timm/efficientnet_b0.ra_in1k")
LIGHT = "timm/resnet18.a1_in1k"
_SMALLEST_SIDE = 64  # below this, an ImageNet network's last stage has one position left


def default_members(*, full: bool) -> list[Surrogate]:
    return [load_timm(name) for name in ((*UPSCALED, LIGHT) if full else (LIGHT,))]


def at_resolution(members: Sequence[Surrogate], side: int, device: torch.device, *, default: bool) -> list[Surrogate]:
    """A GPU upscales images to each network's own size. A CPU stays near the images' `side`, to save time."""
    return [
        member.at(min(max(member.size), max(side, _SMALLEST_SIDE)))
        if device.type == "cpu" or (default and member is members[-1])
        else member
        for member in members
    ]
