"""Pixels as PNG."""

import io

import numpy as np
from PIL import Image


def png(image: np.ndarray) -> bytes:
    """From C x H x W in [0, 1]. Pixels on the 8-bit grid come back exactly."""
    pixels = np.rint(image * 255).astype(np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0)).save(buffer, "PNG")
    return buffer.getvalue()


def amplified_difference(original: np.ndarray, example: np.ndarray) -> np.ndarray:
    """Grey where nothing changed, stretched until the largest change is black or white."""
    change = example - original
    return 0.5 + change / (2 * max(float(np.abs(change).max()), 1e-12))
