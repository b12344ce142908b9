"""Two networks side by side: one reads the spectrum in polar coordinates, the other the noise residuals."""

from collections.abc import Callable
from typing import Any, cast

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from redloop_models.devices import chunk_size, in_chunks, mixed_precision
from redloop_models.forensics.planes import luma_chroma

BACKBONE = "tf_efficientnetv2_s.in21k_ft_in1k"
SMALLEST_SIDE, LARGEST_SIDE = 64, 512

# From the spatial rich model of steganalysis: KB, KV, and the second difference that SPAM counts.
_KB = [[0, 0, 0, 0, 0], [0, -1, 2, -1, 0], [0, 2, -4, 2, 0], [0, -1, 2, -1, 0], [0, 0, 0, 0, 0]]
_KV = [[-1, 2, -2, 2, -1], [2, -6, 8, -6, 2], [-2, 8, -12, 8, -2], [2, -6, 8, -6, 2], [-1, 2, -2, 2, -1]]
_SPAM = [[0, 0, 0, 0, 0], [0, 0, 0, 0, 0], [0, 1, -2, 1, 0], [0, 0, 0, 0, 0], [0, 0, 0, 0, 0]]
_SRM = torch.stack([torch.tensor(_KB) / 4, torch.tensor(_KV) / 12, torch.tensor(_SPAM) / 2])[:, None]


def polar_spectrum(planes: Tensor) -> Tensor:
    """Log magnitudes, with the angle down the rows and the radius along them, so that a ring is a vertical line."""
    side, device = planes.shape[-1], planes.device
    window = torch.hann_window(side, device=device)
    windowed = (planes - planes.mean((2, 3), keepdim=True)) * window * window[:, None]
    spectrum = torch.fft.fftshift(torch.fft.fft2(windowed, norm="ortho"), (2, 3)).abs().add(0.01).log()
    angles = torch.arange(side, device=device)[:, None] * torch.pi / side  # the other half turn mirrors this one
    radii = torch.linspace(0, side // 2 - 1, side, device=device)
    points = torch.stack([radii * angles.cos(), radii * angles.sin()], -1) + side // 2
    grid = (2 * points / (side - 1) - 1).expand(len(planes), -1, -1, -1)
    return functional.grid_sample(spectrum, grid, align_corners=True)


def srm_residuals(planes: Tensor) -> Tensor:
    """Each filter on each plane, with edges compressed so that they do not drown the noise."""
    padded = functional.pad(planes, (2, 2, 2, 2), mode="reflect")
    return functional.conv2d(padded, _SRM.to(planes.device).repeat(3, 1, 1, 1), groups=3).asinh()


class DualStream(nn.Module):
    def __init__(self, side: int, *, pretrained: bool) -> None:
        super().__init__()
        self.side = side
        self.frequency, width = backbone(3, pretrained)
        self.spatial, _ = backbone(3 * len(_SRM), pretrained)
        self.head = nn.Sequential(nn.Linear(2 * width, 256), nn.SiLU(), nn.Dropout(0.3), nn.Linear(256, 1))
        self.to(memory_format=torch.channels_last)

    def forward(self, crops: Tensor) -> Tensor:
        """The log-odds that each N x 3 x S x S crop, in 0 to 255, is marked."""
        planes = luma_chroma(crops)  # in float32: bfloat16 would round a watermark away
        spectrum = polar_spectrum(planes).contiguous(memory_format=torch.channels_last)
        residuals = srm_residuals(planes).contiguous(memory_format=torch.channels_last)
        with mixed_precision(crops.device):
            features = torch.cat([self.frequency(spectrum), self.spatial(residuals)], 1)
        return self.head(features.float())[:, 0]

    @torch.no_grad()
    def score(self, crops: Tensor, progress: Callable[[float], None]) -> Tensor:
        """The mean log-odds of each crop's centre as it is, flipped left to right, and flipped top to bottom."""
        self.eval()
        device, start = next(self.parameters()).device, (crops.shape[-1] - self.side) // 2

        def score_rows(rows: slice) -> Tensor:
            progress(rows.start / len(crops))
            centres = crops[rows, :, start : start + self.side, start : start + self.side].to(device)
            return self(torch.cat([centres, centres.flip(3), centres.flip(2)])).view(3, -1).mean(0).cpu()

        return torch.cat(in_chunks(score_rows, len(crops), chunk_size(device, 3 * self.side**2)))


def backbone(channels: int, pretrained: bool) -> tuple[Any, int]:
    try:
        network = timm.create_model(BACKBONE, pretrained=pretrained, in_chans=channels, num_classes=0)
    except Exception as error:  # the hub's client raises many unrelated types
        raise ValueError(
            f"The weights of timm/{BACKBONE} could not be loaded ({type(error).__name__}). "
            "Check that huggingface.co can be reached, put them in its cache, or train without the dual stream."
        ) from error
    return network, cast(int, network.num_features)
