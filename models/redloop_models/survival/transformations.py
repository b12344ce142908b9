"""What can happen to an image on its way to a classifier. Gradients pass through each, and straight through JPEG."""

import io
import math
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Generator, Tensor
from torch.nn.functional import affine_grid, conv2d, grid_sample, interpolate, pad
from torchvision.transforms.functional import to_pil_image


class Setting(NamedTuple):
    transformation: str
    strength: float


def transform(image: Tensor, setting: Setting, generator: Generator) -> Tensor:
    """C x H x W in [0, 1], and not rounded. Brightness and noise are on the 0 to 255 scale, and blur is in pixels."""
    return _TRANSFORMATIONS[setting.transformation](image, setting.strength, generator).clamp(0, 1)


def generator_for(seed: int, position: int, setting: Setting) -> Generator:
    """Every example of one image meets the same noise, however the images are batched."""
    return Generator().manual_seed(zlib.crc32(f"{seed} {position} {setting[0]} {setting[1]:g}".encode()))


def to_eight_bits(images: Tensor) -> Tensor:
    return (images * 255).round() / 255


def _brightness(image: Tensor, levels: float, generator: Generator) -> Tensor:
    return image + levels / 255


def _contrast(image: Tensor, factor: float, generator: Generator) -> Tensor:
    grey = image.mean((1, 2), keepdim=True)
    return grey + factor * (image - grey)


def _blur(image: Tensor, deviation: float, generator: Generator) -> Tensor:
    radius = math.ceil(3 * deviation)
    kernel = (-0.5 * (torch.arange(-radius, radius + 1).to(image) / deviation) ** 2).softmax(0)
    planes = pad(image[:, None], [radius] * 4, mode="replicate")
    return conv2d(conv2d(planes, kernel.view(1, 1, 1, -1)), kernel.view(1, 1, -1, 1))[:, 0]


def _noise(image: Tensor, deviation: float, generator: Generator) -> Tensor:
    return image + deviation / 255 * torch.randn(image.shape, generator=generator).to(image)


def _jpeg(image: Tensor, quality: float, generator: Generator) -> Tensor:
    picture = to_pil_image((image.detach().clamp(0, 1) * 255).round().byte().cpu())
    picture.save(file := io.BytesIO(), "JPEG", quality=round(quality))
    decoded = torch.from_numpy(np.atleast_3d(np.array(Image.open(file)))).permute(2, 0, 1).to(image) / 255
    return decoded + (image - image.detach())


def _print(image: Tensor, severity: float, generator: Generator) -> Tensor:
    """A print, photographed and cut out again. The sizes are plausible, and fitted to no printer or camera."""

    def jitter(most: float, *shape: int) -> Tensor:
        return (severity * most * (2 * torch.rand(shape, generator=generator) - 1)).to(image)

    channels, height, width = image.shape
    faded = image.lerp(image.mean(0, keepdim=True), 0.15 * severity)
    inked = 0.07 * severity + (1 - 0.14 * severity) * faded.clamp(min=1e-3) ** (1 + jitter(0.15))
    # Cutting the picture out of the photograph misses by up to a pixel or so.
    slip = torch.eye(2, 3).to(image) + jitter(1 / max(height, width), 2, 3)
    grid = affine_grid(slip[None], [1, channels, height, width], align_corners=False)
    framed = grid_sample(inked[None], grid, padding_mode="border", align_corners=False)[0]
    light = interpolate(1 + jitter(0.1, 1, 1, 2, 2), (height, width), mode="bilinear", align_corners=True)[0]
    seen = _blur(framed * light * (1 + jitter(0.04, channels, 1, 1)), 0.5 * severity, generator)
    return _jpeg(_noise(seen, 2 * severity, generator), 95, generator)


_TRANSFORMATIONS: dict[str, Callable[[Tensor, float, Generator], Tensor]] = {
    "brightness": _brightness,
    "contrast": _contrast,
    "blur": _blur,
    "noise": _noise,
    "jpeg": _jpeg,
    "print": _print,
}
