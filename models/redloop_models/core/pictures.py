"""Pictures as they are sent: floats, 8-bit pixels or a JPEG's bytes."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import EllipsisType

import numpy as np
from PIL import Image

_BAND = 2**18  # values, which stay in the processor's cache


@dataclass(frozen=True)
class Picture:
    pixels: np.ndarray  # C x H x W, float32 in [0, 1]: what the target will see
    jpeg: bytes | None = None  # the file that decodes to them, for a target that takes nothing else
    change: tuple[int, float] | None = None  # the direction and strength of the everyday change that made it

    @classmethod
    def from_jpeg(cls, jpeg: bytes) -> "Picture":
        return cls(from_levels(np.atleast_3d(np.asarray(Image.open(io.BytesIO(jpeg)))).transpose(2, 0, 1)), jpeg)

    def file(self) -> bytes:
        """The JPEG, or else a PNG. Pixels on the 8-bit grid come back from it exactly."""
        return self.jpeg or _png(to_levels(self.pixels))

    @property
    def format(self) -> str:
        return "jpeg" if self.jpeg else "png"


def bands(pixels: np.ndarray) -> Iterator[tuple[EllipsisType, slice, slice]]:
    """Yield the indices of a few rows at a time, since each whole intermediate of a phone's photo takes 144 MB."""
    height = pixels.shape[-2]
    rows = max(_BAND * height // max(pixels.size, 1), 1)
    return (np.s_[..., top : top + rows, :] for top in range(0, height, rows))


def in_bands(formula: Callable[[np.ndarray], np.ndarray], pixels: np.ndarray, dtype: type = np.float32) -> np.ndarray:
    """Apply a formula that works value by value."""
    result: np.ndarray = np.empty(pixels.shape, dtype)
    for band in bands(pixels):
        result[band] = formula(pixels[band])
    return result


def to_levels(pixels: np.ndarray) -> np.ndarray:
    return in_bands(lambda band: np.rint(band * 255), pixels, dtype=np.uint8)


def from_levels(levels: np.ndarray) -> np.ndarray:
    return np.divide(levels, 255, dtype=np.float32, order="C")


@dataclass(frozen=True)
class Medium:
    """What a candidate must pass through on its way to the target."""

    eight_bit: bool = False
    jpeg_quality: int | None = None

    def original(self, pixels: np.ndarray) -> np.ndarray:
        """What changes are measured from."""
        return from_levels(to_levels(pixels)) if self.eight_bit else pixels

    def carry(self, pixels: np.ndarray) -> Picture:
        pixels = in_bands(lambda band: self.original(band.clip(0, 1).astype(np.float32, copy=False)), pixels)
        return Picture(pixels) if self.jpeg_quality is None else Picture.from_jpeg(_jpeg(pixels, self.jpeg_quality))


def _png(levels: np.ndarray) -> bytes:
    import cv2  # three times as fast as Pillow on a photo, for a file that is no larger

    return cv2.imencode(".png", cv2.merge([*levels[::-1]]))[1].tobytes()


def _jpeg(pixels: np.ndarray, quality: int) -> bytes:
    levels, buffer = to_levels(pixels), io.BytesIO()
    picture = Image.fromarray(levels[0] if len(levels) == 1 else levels.transpose(1, 2, 0))
    picture.save(buffer, "JPEG", quality=quality, subsampling=0)
    return buffer.getvalue()
