"""What the first half of DINOv2 (Oquab et al., 2023) sees in a picture. It is never trained here.

Its middle blocks know how edges and materials look in photos, which outlasts JPEG and resizing. Its last blocks know
objects, and would tell the classes apart by their subjects. It is shown brightness alone, which hides a palette and
any watermark in the colour.
"""

import torch
from torch import Tensor, nn

from redloop_models.devices import has_bfloat16, mixed_precision
from redloop_models.forensics.attribution.classifier import create_network
from redloop_models.forensics.attribution.windows import fitted_within
from redloop_models.forensics.planes import luma_chroma

NETWORK = "vit_small_patch14_dinov2.lvd142m"
_BLOCKS = [3, 4, 5]
_SIDE, _PATCH, _WIDTH = 224, 14, 384
EMBEDDING_PARTS = [3 * _WIDTH] * len(_BLOCKS)  # their lengths


class Embedder(nn.Module):
    def __init__(self, *, pretrained: bool) -> None:
        super().__init__()
        self.network = create_network(NETWORK, pretrained=pretrained, img_size=_SIDE, dynamic_img_size=True)
        self.network.prune_intermediate_layers(_BLOCKS)
        for block in self.network.blocks:
            block.attn.fused_attn = False  # for so few tokens, plain products are faster on a CPU
        # The model keeps it in bfloat16, so training must see it rounded too.
        self.eval().requires_grad_(False).bfloat16().float()

    def place_on(self, device: torch.device) -> None:
        """Converting the weights for every picture would take a fifth of the time."""
        for module in self.to(device).modules():
            if isinstance(module, nn.Linear) and has_bfloat16(device):
                module.bfloat16()

    @torch.no_grad()
    def forward(self, window: Tensor) -> Tensor:
        """For each block: the class token, and the mean and log deviation of the patches' tokens."""
        middle, network = fitted_within(window, _SIDE, _PATCH * 2), self.network
        height, width = (length // _PATCH * _PATCH for length in middle.shape[1:])
        pixels = luma_chroma(middle[None, :, :height, :width].to(network.cls_token.device))[:, :1] / 255
        mean, deviation = (pixels.new_tensor(network.pretrained_cfg[name])[:, None, None] for name in ("mean", "std"))
        with mixed_precision(pixels.device):
            blocks = network.forward_intermediates(
                (pixels - mean) / deviation,
                _BLOCKS,
                return_prefix_tokens=True,
                norm=True,
                output_fmt="NLC",
                intermediates_only=True,
            )
        parts = [(token[0, 0], patches[0].mean(0), (patches[0].std(0) + 1e-3).log()) for patches, token in blocks]
        return torch.cat([each.float() for part in parts for each in part]).cpu()
