"""campaign.zip: a campaign's originals, examples and findings, for a replay or a comparison on any machine.

manifest.json                     a `Manifest`
originals/00000.png or .npy       each image as it was read
examples/00000.png, .jpg or .npy  the very picture that was sent, where there is one
"""

import hashlib
import io
import json
import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, BinaryIO, Final, Literal, Protocol, Self

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field, ValidationError, model_validator

from redloop.errors import BadInput, one_line
from redloop.resources.fit import MAX_IMAGES
from redloop.schemas.campaigns import CampaignOptions
from redloop.schemas.inputs import DatasetDetails
from redloop.store.originals import Catalogue
from redloop_models.core.archives import open_archive
from redloop_models.core.limits import MAX_EXPANSION, MAX_PICTURE_PIXELS, MAX_PICTURE_VALUES, MAX_VALUES, MIN_SIDE
from redloop_models.core.outputs import MAX_CLASSES
from redloop_models.core.pictures import Medium, Picture, from_levels

ARCHIVE: Final = "campaign.zip"

_MANIFEST = "manifest.json"
_LARGEST_MANIFEST = 64 * 2**20
_MOST_MANIFEST_VALUES = 1_000_000
_LONGEST_TEXT = 5_000
_MOST_VALUES_A_BYTE = 1_032  # the most that deflate, and so a PNG, can hold


class Finding(BaseModel):
    digest: str = Field(description="Of its original, by which it is paired")
    right: bool
    norm: float | None = Field(ge=0, allow_inf_nan=False, description="Of its confirmed example")
    has_entry: bool = Field(description="An example or a substitute is saved")
    unreported_norm: float | None = Field(
        None, ge=0, allow_inf_nan=False, description="Of a smaller wrong answer that is unconfirmed, or a substitute"
    )
    change: tuple[int, Annotated[float, Field(ge=0, le=1e4)]] | None = Field(
        None, description="The direction and strength of its example's everyday change"
    )
    clean_margin: float | None = Field(None, description="By which two results are known to be of one model")

    @property
    def broken_at(self) -> float | None:
        return self.norm if self.unreported_norm is None else self.unreported_norm


class Manifest(BaseModel):
    format: Literal[1] = 1
    name: str
    options: CampaignOptions
    allowed: int = Field(description="The pictures that it could ask")
    had_starts: bool
    jpeg: bool
    shortfall: str | None
    checked: bool = Field(False, description="The validity checks ran on it")
    target: str | None = None
    measured_at: datetime | None = None
    unheard: bool = Field(False, description="The command that wrote it did not ask the target")
    catalogue: Catalogue
    from_pictures: bool
    notes: list[str]
    details: DatasetDetails
    findings: list[Finding] = Field(min_length=1, max_length=MAX_IMAGES)

    @model_validator(mode="after")
    def _one_entry_an_image(self) -> Self:
        own = self.catalogue
        lists = own.ids, own.names, own.shapes, own.labels or own.ids, own.objects or own.ids
        if set(map(len, lists)) != {len(self.findings)}:
            raise ValueError("its lists differ in length")
        return self


class Findings(Protocol):
    """What a campaign found, in its store or in its archive."""

    @property
    def manifest(self) -> Manifest: ...
    def as_read(self, position: int) -> np.ndarray: ...
    def entry(self, position: int) -> Picture | None: ...


def digest_of(pixels: np.ndarray) -> str:
    return hashlib.sha256(f"{pixels.shape}".encode() + pixels.tobytes()).hexdigest()[:32]


def write_archive(findings: Findings, file: BinaryIO) -> None:
    manifest = findings.manifest
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), manifest.model_dump_json(), zipfile.ZIP_DEFLATED)
        for position in range(len(manifest.findings)):
            pictures = {"originals": Picture(findings.as_read(position)), "examples": findings.entry(position)}
            for folder, picture in pictures.items():
                if picture is not None:
                    suffix, content = _without_loss(picture)
                    archive.writestr(zipfile.ZipInfo(f"{folder}/{position:05d}.{suffix}"), content)


def _without_loss(picture: Picture) -> tuple[str, bytes]:
    if picture.jpeg or np.array_equal(Medium(eight_bit=True).original(picture.pixels), picture.pixels):
        return "jpg" if picture.jpeg else "png", picture.file()
    np.save(content := io.BytesIO(), np.ascontiguousarray(picture.pixels, np.float32))
    return "npy", content.getvalue()


class Archive:
    """Reads one. It may come from anywhere, so it has a data set's limits, and its text is made printable."""

    def __init__(self, file: Path | BinaryIO) -> None:
        self._name = str(file) if isinstance(file, Path) else ARCHIVE
        with self._checked():
            self._zip = open_archive(file, whole=False)
            size = file.stat().st_size if isinstance(file, Path) else file.seek(0, io.SEEK_END)
            self._members = {each.filename.rpartition(".")[0]: each for each in self._zip.infolist()}
            self.manifest = _parse_manifest(self._read("manifest", min(_LARGEST_MANIFEST, MAX_EXPANSION * size)))
            _check_limits(self.manifest, size)

    @classmethod
    def at(cls, results: Path) -> Self:
        """From a folder of results, or the file itself."""
        path = results / ARCHIVE if results.is_dir() else results
        if path.is_file():
            return cls(path)
        if (results / "summary.json").is_file():
            raise BadInput(f"{results} has no {ARCHIVE}. The `redloop run` that wrote it adds one when it is run again")
        raise BadInput(f"{results} is not a folder of results: there is no {ARCHIVE} there")

    @property
    def version(self) -> str:
        """Differs where the examples do."""
        sums = [(name, each.CRC) for name, each in sorted(self._members.items()) if name != "manifest"]
        return hashlib.sha256(repr(sums).encode()).hexdigest()

    def close(self) -> None:
        self._zip.close()

    def as_read(self, position: int) -> np.ndarray:
        return self._picture("originals", position).pixels

    def entry(self, position: int) -> Picture | None:
        finding = self.manifest.findings[position]
        return replace(self._picture("examples", position), change=finding.change) if finding.has_entry else None

    def _picture(self, folder: str, position: int) -> Picture:
        stem, shape = f"{folder}/{position:05d}", self.manifest.catalogue.shapes[position]
        with self._checked():
            content, name = self._read(stem, 4 * math.prod(shape) + 2**16), self._members[stem].filename
            if name.endswith(".npy"):
                pixels = np.load(io.BytesIO(content), allow_pickle=False)
            elif (opened := Image.open(io.BytesIO(content), formats=["PNG", "JPEG"])).size == (shape[2], shape[1]):
                pixels = from_levels(np.atleast_3d(np.asarray(opened)).transpose(2, 0, 1))
            else:
                raise ValueError(f"{name} is of another size than its image")
            if (pixels.shape, pixels.dtype) != (shape, np.float32) or not 0 <= pixels.min() <= pixels.max() <= 1:
                raise ValueError(f"{name} does not hold its image's pixels")
        return Picture(pixels, content if name.endswith(".jpg") else None)

    def _read(self, stem: str, most: int) -> bytes:
        if (member := self._members.get(stem)) is None or member.file_size > most:
            raise ValueError(f"{stem} is missing or too large")
        with self._zip.open(member) as file:
            return file.read(member.file_size)  # without a size, it would unpack more than the member claims

    @contextmanager
    def _checked(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # decoders raise all kinds
            cause = one_line(error, 150)
            raise BadInput(f"{self._name} is damaged, or was not written by this redloop ({cause})") from error


def _parse_manifest(content: bytes) -> Manifest:
    if sum(map(content.count, (b",", b"[", b"{"))) > _MOST_MANIFEST_VALUES:
        raise ValueError(f"its manifest has over {_MOST_MANIFEST_VALUES:,} values")
    try:
        return Manifest.model_validate_json(json.dumps(_printable(json.loads(content))))
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, first['loc'])) or 'manifest'}: {first['msg']}") from None


def _printable(value: Any) -> Any:
    """Parsed JSON with no control character in its text, and with no list longer than a real manifest's."""
    if isinstance(value, str):
        return "".join(letter if letter.isprintable() else "?" for letter in value[:_LONGEST_TEXT])
    if isinstance(value, list | dict) and len(value) > MAX_CLASSES:
        raise ValueError(f"its manifest has a list of over {MAX_CLASSES:,} entries")
    if isinstance(value, dict):
        return {_printable(key): _printable(each) for key, each in value.items()}
    return [_printable(each) for each in value] if isinstance(value, list) else value


def _check_limits(manifest: Manifest, size: int) -> None:
    """Holds what a manifest claims to a data set's limits, and to what a file of `size` bytes can contain."""
    own = manifest.catalogue
    for channels, height, width in set(own.shapes):
        if channels not in (1, 3) or min(height, width) < MIN_SIDE or height * width > MAX_PICTURE_PIXELS:
            raise ValueError(f"it names a picture of {channels} x {height} x {width}, which is outside the limits")
    values = sum(map(math.prod, own.shapes))
    if values > (most := MAX_PICTURE_VALUES if manifest.from_pictures else MAX_VALUES):
        raise ValueError(f"its images are over the limit of {most:,} values")
    if values > _MOST_VALUES_A_BYTE * size:
        raise ValueError(f"its {size:,} bytes would unpack to {values:,} values")
    if not manifest.from_pictures and len(set(own.shapes)) > 1:
        raise ValueError("its array has images of several sizes")
    if not all(0 <= label < (len(own.class_names or ()) or MAX_CLASSES) for label in own.labels or ()):
        raise ValueError("it has a label that is none of its classes")
