"""What happens to a picture after it is made. Training alters every class alike. Pixels are 3 x H x W uint8."""

import io

import numpy as np
from PIL import Image


def as_jpeg(pixels: np.ndarray, quality: int, *, full_colour: bool = False) -> np.ndarray:
    Image.fromarray(pixels.transpose(1, 2, 0)).save(
        file := io.BytesIO(), "JPEG", quality=quality, subsampling="4:4:4" if full_colour else "4:2:0"
    )
    return np.asarray(Image.open(file)).transpose(2, 0, 1)


def rescaled(pixels: np.ndarray, factor: float, method: Image.Resampling = Image.Resampling.BICUBIC) -> np.ndarray:
    image = Image.fromarray(pixels.transpose(1, 2, 0))
    size = max(round(image.width * factor), 1), max(round(image.height * factor), 1)
    return np.asarray(image.resize(size, method)).transpose(2, 0, 1)
