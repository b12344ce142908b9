"""Candidates in blobs: written in packs as they are crafted, and read back one at a time."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import zstandard

from redloop.store.blobs import Blobs
from redloop_models.core.pictures import Picture, from_levels, to_levels

_PACK_BYTES = 16 * 2**20
_BLOCK_BYTES, _BLOCKS_KEPT = 2**20, 24


class Location(NamedTuple):
    """`encoding` is one of:

    original  no bytes: it is the image's original
    float32   the pixels, channels first
    levels    the 8-bit pixels less the original's, modulo 256, compressed by Zstandard
    jpeg      the file that is sent
    """

    encoding: str
    blob: str | None = None
    start: int = 0
    stop: int = 0


class PackWriter:
    def __init__(self, blobs: Blobs, folder: str, *, eight_bit: bool) -> None:
        self._blobs, self._folder, self._eight_bit = blobs, folder, eight_bit
        self._pack, self._stored, self._waiting = bytearray(), list[Location](), list[Location]()
        self._compressor = zstandard.ZstdCompressor(level=1)

    def add(self, picture: Picture, original: np.ndarray) -> None:
        if picture.jpeg:
            encoding, content = "jpeg", picture.jpeg
        elif np.array_equal(picture.pixels, original):
            encoding, content = "original", b""
        elif self._eight_bit:
            change = to_levels(picture.pixels) - to_levels(original)
            encoding, content = "levels", self._compressor.compress(change.tobytes())
        else:
            encoding, content = "float32", picture.pixels.astype("<f4", copy=False).tobytes()
        self._waiting.append(Location(encoding, None, len(self._pack), len(self._pack) + len(content)))
        self._pack += content
        if len(self._pack) >= _PACK_BYTES:
            self.finish()

    def finish(self) -> list[Location]:
        """Of all that were added, in order."""
        blob = self._blobs.put(self._folder, bytes(self._pack)) if self._pack else None
        self._stored += [each._replace(blob=blob) for each in self._waiting]
        self._pack, self._waiting = bytearray(), []
        return self._stored


class PackReader:
    """Reads in blocks, so that a round of small pictures is one call to the store."""

    def __init__(self, blobs: Blobs) -> None:
        self._block = lru_cache(_BLOCKS_KEPT)(
            lambda blob, index: blobs.part(blob, index * _BLOCK_BYTES, (index + 1) * _BLOCK_BYTES)
        )

    def read(self, location: Location, original: Callable[[], np.ndarray], shape: Sequence[int]) -> Picture:
        if location.encoding == "original":
            return Picture(original())
        content = b"".join(
            memoryview(self._block(location.blob, index))[
                max(location.start - index * _BLOCK_BYTES, 0) : location.stop - index * _BLOCK_BYTES
            ]
            for index in range(location.start // _BLOCK_BYTES, (location.stop - 1) // _BLOCK_BYTES + 1)
        )
        if location.encoding == "jpeg":
            return Picture.from_jpeg(content)
        if location.encoding == "levels":
            change = np.frombuffer(zstandard.decompress(content), np.uint8).reshape(shape)
            return Picture(from_levels(to_levels(original()) + change))
        return Picture(np.frombuffer(content, "<f4").reshape(shape).copy())
