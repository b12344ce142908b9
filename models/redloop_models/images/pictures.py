"""One picture file as upright 8-bit grey or RGB."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from redloop_models.images.image_set import MAX_PICTURE_PIXELS, BadImages, shown

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm", ".pgm")
_FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "TIFF", "GIF", "PPM")
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L")
_TURNED_SIDEWAYS = (5, 6, 7, 8)

Opener = Callable[[], IO[bytes]]


def peek(name: str, opener: Opener) -> tuple[tuple[int, int], bool]:
    """Upright width and height, and whether it is grey, from the header."""
    with _opened(name, opener) as picture:
        size = picture.size
        # PNG's own getexif decodes the whole picture, and a TIFF's size is upright already.
        orientation = Image.Image.getexif(picture).get(ExifTags.Base.Orientation)
        sideways = picture.format != "TIFF" and orientation in _TURNED_SIDEWAYS
        return (size[::-1] if sideways else size), picture.mode in _GREY_MODES


def decode_picture(name: str, opener: Opener, *, channels: int = 3, size: tuple[int, int] | None = None) -> np.ndarray:
    """C x H x W uint8. EXIF rotation is applied, 16 bits are scaled to 8, and transparency lies on white."""
    with _opened(name, opener) as stored:
        picture = ImageOps.exif_transpose(stored)
        if picture.mode == "F":
            raise BadImages(f"{shown(name)} holds floats of no known range; save it as 8-bit or 16-bit")
        if picture.mode.startswith("I"):  # Pillow would clip these at 255
            picture = Image.fromarray(np.rint(np.asarray(picture, np.float32).clip(0, 65535) / 257).astype(np.uint8))
        if picture.has_transparency_data:
            picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
        picture = picture.convert("L" if channels == 1 else "RGB")
        return np.atleast_3d(np.asarray(picture.resize(size) if size else picture)).transpose(2, 0, 1)


@contextmanager
def _opened(name: str, opener: Opener) -> Iterator[Image.Image]:
    too_large = BadImages(f"{shown(name)} has over {MAX_PICTURE_PIXELS:,} pixels; shrink it")
    try:
        with opener() as file, warnings.catch_warnings(action="ignore"), Image.open(file, formats=_FORMATS) as picture:
            if picture.width * picture.height > MAX_PICTURE_PIXELS:
                raise too_large
            yield picture
    except BadImages:
        raise
    except Image.DecompressionBombError as error:
        raise too_large from error
    except Exception as error:
        cause = "it is no picture" if isinstance(error, UnidentifiedImageError) else shown(error)
        raise BadImages(f"{shown(name)} cannot be read ({cause}); replace or remove it") from error
