"""A ConvNeXt that tells generators apart by small crops at their own scale."""

from difflib import get_close_matches
from typing import Any

import timm
import torch
from timm.models.convnext import ConvNeXt
from torch import Tensor, nn

from redloop_models.devices import mixed_precision
from redloop_models.forensics.attribution.fingerprints import residuals
from redloop_models.forensics.attribution.textures import detail_of, evened
from redloop_models.forensics.planes import compressed, local_mean, luma_chroma

SCRATCH = "scratch"  # a very small ConvNeXt with no pretrained weights, which needs no download
_DEFAULT_BACKBONES = {"cuda": "convnext_base.fb_in22k_ft_in1k", "cpu": "convnext_atto.d2_in1k"}
_CROPS = {"cuda": 128, "cpu": 64}
_EARLY_STAGES = 2
_CHANNELS = 6  # the colours, and three of residuals


def choose_backbone(name: str | None, device: torch.device) -> str:
    name = (name or _DEFAULT_BACKBONES.get(device.type, _DEFAULT_BACKBONES["cpu"])).removeprefix("timm/")
    tagged = timm.list_pretrained("convnext*")
    if name == SCRATCH or name in tagged or name in {known.partition(".")[0] for known in tagged}:
        return name
    close = get_close_matches(name[:100], tagged, n=1) or [_DEFAULT_BACKBONES["cpu"]]
    raise ValueError(f"{name[:100]!r} is none of timm's pretrained ConvNeXts. Give a name such as {close[0]}")


def choose_crop(window: int, device: torch.device) -> int:
    return min(window, _CROPS.get(device.type, _CROPS["cpu"]))


def create_network(name: str, *, pretrained: bool, **options: Any) -> Any:
    try:
        return timm.create_model(name, pretrained, **options)
    except Exception as error:  # the hub's client raises many unrelated types
        raise ValueError(
            f"The weights of timm/{name} could not be loaded ({type(error).__name__}). Check that "
            f"huggingface.co can be reached, or choose the backbone {SCRATCH!r}, which needs no download"
        ) from error


class Classifier(nn.Module):
    def __init__(self, backbone: str, outputs: int, *, pretrained: bool, fine_colour: bool = False) -> None:
        """With `fine_colour`, as in format 1, it learns a generator's own watermark in place of its traces."""
        super().__init__()
        self.fine_colour = fine_colour
        self.network: Any
        if backbone == SCRATCH:
            self.network = ConvNeXt(_CHANNELS, outputs, depths=(1, 1, 1, 1), dims=(24, 32, 48, 64), ls_init_value=None)
            return
        self.network = create_network(backbone, pretrained=pretrained, in_chans=_CHANNELS, num_classes=outputs)
        if pretrained:
            # ImageNet's filters are nearly blind to the finest detail, so the residuals start from random ones.
            stem = self.network.stem[0].weight.data
            stem[:, 3:].normal_(std=float(stem.std()))

    @property
    def feature_count(self) -> int:
        return sum(stage["num_chs"] for stage in self.network.feature_info)

    @property
    def early_counts(self) -> list[int]:
        """The lengths of the early features, stage by stage."""
        return [2 * stage["num_chs"] for stage in self.network.feature_info[:_EARLY_STAGES]]

    def forward(self, crops: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The logits of uint8 crops, and the output of every stage."""
        planes = [crops.float(), residuals(crops)] if self.fine_colour else _without_fine_colour(crops)
        inputs = torch.cat([(planes[0] - 115) / 58, planes[1]], dim=1).contiguous(memory_format=torch.channels_last)
        with mixed_precision(crops.device):
            features, stages = self.network.stem(inputs), []
            for stage in self.network.stages:
                stages.append(features := stage(features))
            logits = self.network.forward_head(self.network.norm_pre(features))
        return logits.float(), stages

    @torch.no_grad()
    def examine(self, window: Tensor, crop: int) -> tuple[Tensor, Tensor, Tensor]:
        """Over crops that cover a window: the logits, the mean of every stage, and the early features.

        Those are the means and spreads of the first stages, which know textures and not yet objects.
        """
        tops, lefts = ([*range(0, length - crop, crop), length - crop] for length in window.shape[1:])
        crops = torch.stack([window[:, y : y + crop, x : x + crop] for y in tops for x in lefts])
        logits, stages = self(crops.to(next(self.parameters()).device))
        means = [stage.float().mean((0, 2, 3)) for stage in stages]
        early = [
            torch.cat([mean, (stage - mean[:, None, None]).square().mean((0, 2, 3)).add(1e-6).log()])
            for mean, stage in zip(means, stages[:_EARLY_STAGES], strict=False)
        ]
        return logits.mean(0).cpu(), torch.cat(means).cpu(), torch.cat(early).cpu()


def _without_fine_colour(crops: Tensor) -> list[Tensor]:
    """The crops with their colour blurred, and three forms of the brightness's detail."""
    luma = luma_chroma(crops)[:, 0]
    colour = local_mean((crops - luma[:, None]).flatten(0, 1), 5).view(crops.shape)
    detail = detail_of(luma)
    forms = [compressed(detail), evened(detail), compressed(detail_of(detail))]
    return [luma[:, None] + colour, torch.stack(forms, dim=1)]
