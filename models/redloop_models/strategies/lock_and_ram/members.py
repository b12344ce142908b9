"""Which surrogates attack, and at what resolution."""

from collections.abc import Sequence

import torch

from redloop_models.surrogates import Surrogate, load_timm

UPSCALED = ("timm/resnet50.a1_in1k", "timm/densenet121.ra_in1k", "timm/vgg16.tv_in1k", "timm/efficientnet_b0.ra_in1k")
LIGHT = "timm/resnet18.a1_in1k"
_SMALLEST_SIDE = 64  # below this, an ImageNet network's last stage has one position left


def default_members(*, full: bool) -> list[Surrogate]:
    return [load_timm(name) for name in ((*UPSCALED, LIGHT) if full else (LIGHT,))]


def choose_members(given: Sequence[Surrogate], side: int, device: torch.device) -> list[Surrogate]:
    """A GPU upscales images to each network's own size. A CPU stays near the images' `side`, to save time."""

    def near_native(member: Surrogate) -> Surrogate:
        return member.at(min(max(member.size), max(side, _SMALLEST_SIDE)))

    if device.type == "cpu":
        return [near_native(member) for member in given or default_members(full=False)]
    if given:
        return list(given)
    *upscaled, light = default_members(full=True)
    return [*upscaled, near_native(light)]
