"""Zip files, which `.npz` and `.pt` are too, checked before a byte of them is unpacked."""

import zipfile
from pathlib import Path, PureWindowsPath

from redloop_models.images.image_set import BadImages, shown

MAX_ENTRIES = 250_000
MAX_UNPACKED_BYTES = 4 * 2**30
MAX_EXPANSION = 200
_HARMLESS_BYTES = 64 * 2**20


def open_archive(path: Path, *, whole: bool = True) -> zipfile.ZipFile:
    """Without `whole`, only a sample of it will be unpacked, so it may be of any size."""
    _check_entry_count(path)
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise BadImages("it is cut short, damaged or not what its name says; save or download it again") from error
    try:
        _check(archive.infolist(), path.stat().st_size, whole)
    except BadImages:
        archive.close()
        raise
    return archive


def _check_entry_count(path: Path) -> None:
    """ZipFile builds an object for every entry as it opens, so count their signatures first."""
    entries = 0
    with path.open("rb") as file:
        while entries <= MAX_ENTRIES and (chunk := file.read(2**22)):
            entries += chunk.count(b"PK\x01\x02")
    if entries > MAX_ENTRIES:
        raise BadImages(f"it has more than {MAX_ENTRIES:,} entries")


def _check(members: list[zipfile.ZipInfo], packed: int, whole: bool) -> None:
    unpacked = sum(member.file_size for member in members)
    if unpacked > max(_HARMLESS_BYTES, MAX_EXPANSION * packed) or (whole and unpacked > MAX_UNPACKED_BYTES):
        raise BadImages(
            f"{packed:,} bytes would unpack to {unpacked:,}; the limits are {MAX_UNPACKED_BYTES // 2**30} GB "
            f"and {MAX_EXPANSION} times the archive's size"
        )
    for member in members:
        place = PureWindowsPath(member.filename)  # it knows both kinds of slash
        if ".." in place.parts or place.root:
            raise BadImages(f"the path {shown(member.filename)} leads out of the archive; zip the folder again")
        if member.flag_bits & 1:
            raise BadImages("it is encrypted; zip it again without a password")
        # The other methods unpack without a bound.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise BadImages("it uses an unusual compression; zip it again with the ordinary one (deflate)")
