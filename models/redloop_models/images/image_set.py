"""What the reader returns, and the limits that it keeps."""

import hashlib
import math
import tempfile
import threading
import weakref
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import BinaryIO, cast

import numpy as np

from redloop_models.core.labelling import Labelling, TrueObject
from redloop_models.core.limits import MAX_VALUES, MIN_SIDE
from redloop_models.core.packing import PackedImages, Shape, pack
from redloop_models.core.pictures import from_levels

MAX_FILE_BYTES = 2 * 2**30
MAX_IMAGES = 100_000
MAX_LABEL = 24_999
_SPOOL_BYTES = 64 * 2**20


class BadImages(ValueError):
    """Names the file, the cause and the mend."""


@dataclass(frozen=True)
class Selection:
    """Which part of a larger set was taken."""

    splits: list[str] = field(default_factory=list)
    split: str | None = None
    sampled_from: int | None = None


class SpooledImages(PackedImages):
    """Decoded pictures, packed in a temporary file that lasts as long as this object."""

    def __init__(self, images: Iterable[np.ndarray], count: int) -> None:
        self.file = cast(BinaryIO, tempfile.SpooledTemporaryFile(_SPOOL_BYTES))  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        self.digests: list[bytes] = []  # equal where the pictures are
        pack(map(self._noted, images), self.file)
        file, lock = self.file, threading.Lock()

        def read(start: int, stop: int) -> bytes:
            with lock:
                file.seek(start)
                return file.read(stop - start)

        super().__init__(read, file.tell(), count)

    def _noted(self, levels: np.ndarray) -> np.ndarray:
        self.digests.append(hashlib.sha256(np.ascontiguousarray(levels).data).digest() + f"{levels.shape}".encode())
        return levels


class ImageSet:
    """Images with their ids, names and labels. `images[position]` is one image, C x H x W float32 in [0, 1].

    Where the labels were words, `labels` index `class_names`, which are in alphabetical order.
    """

    def __init__(
        self,
        *,
        pixels: np.ndarray | SpooledImages,
        ids: list[int],
        names: list[str],
        labels: list[int] | None,
        class_names: list[str] | None = None,
        labelling: Labelling | None = None,
        objects: list[list[TrueObject]] | None = None,
        selection: Selection | None = None,
        from_pictures: bool = False,
        notes: Sequence[str] = (),
    ) -> None:
        self._held = pixels
        self.ids, self.names, self.labels, self.class_names = ids, names, labels, class_names
        self.labelling, self.selection = labelling or Labelling(), selection or Selection()
        self.from_pictures, self.notes = from_pictures, list(notes)
        self.objects = objects

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, position: int) -> np.ndarray:
        return self._held[position] if isinstance(self._held, np.ndarray) else from_levels(self._held[position])

    @property
    def packed(self) -> SpooledImages | None:
        """None for images that came as one array."""
        return None if isinstance(self._held, np.ndarray) else self._held

    @property
    def shapes(self) -> list[Shape]:
        if isinstance(self._held, np.ndarray):
            return [cast(Shape, self._held.shape[1:])] * len(self._held)
        return self._held.shapes

    @cached_property
    def pixels(self) -> np.ndarray:
        """N x C x H x W, for work that needs every image at one size."""
        if isinstance(self._held, np.ndarray):
            return self._held
        shape = Counter(self.shapes).most_common(1)[0][0]
        sizes = zip(self.names, self.shapes, strict=True)
        if odd := [f"{name} ({own[2]}x{own[1]})" for name, own in sizes if own != shape]:
            raise BadImages(
                f"this needs pictures of one size. Most are {shape[2]}x{shape[1]}, but not {some(odd)}; "
                "remove those, or use --resize"
            )
        check_size(len(self), *shape)
        pixels = np.empty((len(self), *shape), np.float32)
        for position, row in enumerate(pixels):
            row[:] = self[position]
        return pixels


def check_count(count: int) -> None:
    if count == 0:
        raise BadImages("there are no images in it")
    if count > MAX_IMAGES:
        raise BadImages(f"{count:,} images are over the limit of {MAX_IMAGES:,}; take some with --sample")


def check_size(count: int, channels: int, height: int, width: int) -> None:
    """For one array. Call it with what a header claims, before anything is allocated."""
    check_count(count)
    if min(height, width) < MIN_SIDE:
        raise BadImages(f"images of {width}x{height} px are too small; each side needs {MIN_SIDE}")
    if math.prod((count, channels, height, width)) > MAX_VALUES:
        raise BadImages(
            f"{count:,} images of {width}x{height} px are over the limit of {MAX_VALUES:,} values; "
            "use --sample or --resize"
        )


def shown(name: object) -> str:
    """A name from a file, fit for a message or a database."""
    text = str(name)[:300]
    return text if text.isprintable() else "".join(letter if letter.isprintable() else "?" for letter in text)


def some(names: Iterable[object], most: int = 5) -> str:
    listed = list(names)
    return ", ".join(map(shown, listed[:most])) + (f" and {len(listed) - most} more" if len(listed) > most else "")
