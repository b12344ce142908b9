"""Pictures as they are sent: floats, 8-bit pixels or a JPEG's bytes."""

import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from redloop_models.core.distances import Distance, within

_BISECTIONS = 10


@dataclass(frozen=True)
class Picture:
    pixels: np.ndarray  # C x H x W, float32 in [0, 1]: what the target will see
    jpeg: bytes | None = None  # the file that decodes to them, for a target that takes nothing else

    @classmethod
    def from_jpeg(cls, jpeg: bytes) -> "Picture":
        return cls(from_levels(np.atleast_3d(np.asarray(Image.open(io.BytesIO(jpeg)))).transpose(2, 0, 1)), jpeg)

    def file(self) -> bytes:
        """The JPEG, or else a PNG. Pixels on the 8-bit grid come back from it exactly."""
        return self.jpeg or _saved(self.pixels, "PNG", compress_level=1)

    @property
    def format(self) -> str:
        return "jpeg" if self.jpeg else "png"


def to_levels(pixels: np.ndarray) -> np.ndarray:
    return np.rint(pixels * 255).astype(np.uint8)


def from_levels(levels: np.ndarray) -> np.ndarray:
    return levels.astype(np.float32, order="C") / 255


@dataclass(frozen=True)
class Medium:
    """What a candidate must pass through on its way to the target."""

    eight_bit: bool = False
    jpeg_quality: int | None = None

    def original(self, pixels: np.ndarray) -> np.ndarray:
        """What changes are measured from."""
        return from_levels(to_levels(pixels)) if self.eight_bit else pixels

    def carry(self, pixels: np.ndarray) -> Picture:
        pixels = pixels.clip(0, 1).astype(np.float32, copy=False)
        if self.jpeg_quality is None:
            return Picture(self.original(pixels))
        return Picture.from_jpeg(_saved(pixels, "JPEG", quality=self.jpeg_quality, subsampling=0))

    def carry_within(self, original: np.ndarray, wanted: np.ndarray, distance: Distance, radius: float) -> Picture:
        """Rounding can lengthen a change, so it is shortened until what is sent lies within `radius`."""
        change = np.nan_to_num(wanted - original, nan=0, posinf=0, neginf=0)
        if not np.isfinite(radius):
            return self.carry(original + change)
        fitting, low, high, tried = None, 0.0, radius, radius
        for _ in range(_BISECTIONS):
            picture = self.carry(original + distance.bound(change, tried))
            if not within(distance.measure(picture.pixels - original), radius):
                high = tried
            elif tried == radius:
                return picture
            else:
                fitting, low = picture, tried
            tried = (low + high) / 2
        return fitting or self.carry(original)


def _saved(pixels: np.ndarray, kind: str, **settings: int) -> bytes:
    levels, buffer = to_levels(pixels), io.BytesIO()
    Image.fromarray(levels[0] if len(levels) == 1 else levels.transpose(1, 2, 0)).save(buffer, kind, **settings)
    return buffer.getvalue()
