"""What the reader returns, and the limits that it keeps."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

MAX_FILE_BYTES = 2 * 2**30
MAX_IMAGES = 100_000
MAX_VALUES = 300_000_000  # 1,000 colour images of 299 px fit
MAX_PICTURE_PIXELS = 64_000_000
MAX_LABEL = 24_999
MIN_SIDE = 4


class BadImages(ValueError):
    """Names the file, the cause and the mend."""


@dataclass(frozen=True, kw_only=True)
class ImageSet:
    pixels: np.ndarray  # N x C x H x W, float32 in [0, 1]
    ids: list[int]
    names: list[str]
    labels: list[int] | None
    class_names: list[str] | None = None  # when the labels were words: `labels` index these, in alphabetical order
    from_pictures: bool = False
    notes: list[str] = field(default_factory=list)


def check_size(count: int, channels: int, height: int, width: int) -> None:
    """Call it with what a header claims, before anything is allocated."""
    if count == 0:
        raise BadImages("there are no images in it")
    if count > MAX_IMAGES:
        raise BadImages(f"{count:,} images are over the limit of {MAX_IMAGES:,}; split them")
    if min(height, width) < MIN_SIDE:
        raise BadImages(f"images of {width}x{height} px are too small; each side needs {MIN_SIDE}")
    if math.prod((count, channels, height, width)) > MAX_VALUES:
        raise BadImages(
            f"{count:,} images of {width}x{height} px are over the limit of {MAX_VALUES:,} values; "
            "use fewer or smaller ones"
        )


def shown(name: object) -> str:
    """A name from a file, fit for a message or a database."""
    return "".join(letter if letter.isprintable() else "?" for letter in str(name)[:300])


def some(names: Iterable[object], most: int = 5) -> str:
    listed = [shown(name) for name in names]
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")
