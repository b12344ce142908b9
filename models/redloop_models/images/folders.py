"""A folder of pictures, or its zip, read as a person would."""

import io
import os
import re
import unicodedata
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath

from natsort import natsorted, ns

from redloop_models.images.archives import MAX_ENTRIES, open_archive
from redloop_models.images.image_set import (
    MAX_IMAGES,
    MAX_PICTURE_VALUES,
    MIN_SIDE,
    BadImages,
    ImageSet,
    SpooledImages,
    shown,
    some,
)
from redloop_models.images.labels import MAX_CSV_BYTES, number_classes, read_labels_csv
from redloop_models.images.pictures import SUFFIXES, Opener, decode_picture, peek

_LITTER = ("__macosx", "thumbs.db", "desktop.ini")
_UTF8_NAMES = 0x800

Files = dict[str, Opener]


@contextmanager
def open_collection(path: Path, *, keep: Collection[str] = ()) -> Iterator[Files]:
    """The files by their paths, in the natural order of their names, less hidden ones and wrapping folders.

    A folder named in `keep` is no wrapper, even if it holds everything.
    """
    if path.is_dir():
        yield _tidy(_walk(path), keep)
    else:
        with open_archive(path) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            yield _tidy([(_member_name(member), partial(archive.open, member)) for member in members], keep)


def read_collection(files: Files, size: tuple[int, int] | None, channels: int | None, limit: int | None) -> ImageSet:
    names = [name for name in files if _is_picture(name)]
    if not names:
        raise BadImages(f"there are no pictures in it ({', '.join(SUFFIXES[:3])} and the like)")
    if len(names[:limit]) > MAX_IMAGES:
        raise BadImages(f"{len(names):,} pictures are over the limit of {MAX_IMAGES:,}; split them")
    sheets = [name for name in files if PurePosixPath(name).name.casefold() == "labels.csv"]
    words = _label_words(files, names, sheets)
    labels, class_names = (None, None) if words is None else number_classes(words)
    names, labels = names[:limit], labels and labels[:limit]

    sizes, greys = zip(*(peek(name, files[name]) for name in names), strict=True)
    channels = channels or (1 if all(greys) else 3)
    odd = [own for own in sizes if size and own != size]
    sizes = (size,) * len(sizes) if size else sizes
    if small := [name for name, own in zip(names, sizes, strict=True) if min(own) < MIN_SIDE]:
        raise BadImages(f"each side needs {MIN_SIDE} px, so these are too small: {some(small)}")
    if channels * sum(width * height for width, height in sizes) > MAX_PICTURE_VALUES:
        raise BadImages(f"the pictures are over the limit of {MAX_PICTURE_VALUES:,} values; use --sample or --resize")
    pixels = SpooledImages(
        (decode_picture(name, files[name], channels=channels, size=size) for name in names), len(names)
    )

    notes = [f"{len(odd)} pictures were resized to {size[0]}x{size[1]}."] if size and odd else []
    if skipped := [name for name in files if not _is_picture(name) and name not in sheets]:
        notes.append(f"Left out, as neither a picture that redloop reads nor labels.csv: {some(skipped)}.")
    return ImageSet(
        pixels=pixels,
        ids=_ids(names),
        names=[shown(name) for name in names],
        labels=labels,
        class_names=class_names,
        from_pictures=True,
        notes=notes,
    )


def _label_words(files: Files, names: list[str], sheets: list[str]) -> list[str] | None:
    if len(sheets) > 1:
        raise BadImages(f"there are several label files ({some(sheets)}); keep one")
    if sheets:
        with files[sheets[0]]() as sheet:
            try:
                return read_labels_csv(sheet.read(MAX_CSV_BYTES + 1), names)
            except (zipfile.BadZipFile, zlib.error, EOFError) as error:
                raise BadImages(f"labels.csv is damaged ({error}); zip it again") from error
    folders = [PurePosixPath(name).parts[:-1] for name in names]
    if not any(folders):
        return None
    if misplaced := [name for name, folder in zip(names, folders, strict=True) if len(folder) != 1]:
        raise BadImages(
            f"the class of {some(misplaced)} is unclear; put each picture straight into its class's folder, "
            "or add a labels.csv"
        )
    return [folder[0].strip() for folder in folders]


def _ids(names: list[str]) -> list[int]:
    """Files named by number keep it as their id."""
    stems = [PurePosixPath(name).stem for name in names]
    numbers = [int(stem) for stem in stems if re.fullmatch(r"[0-9]{1,15}", stem)]
    return numbers if len(set(numbers)) == len(names) else list(range(len(names)))


def _walk(root: Path) -> Iterator[tuple[str, Opener]]:
    def refuse(error: OSError) -> None:
        raise BadImages(f"{shown(error.filename)}: {error.strerror}")

    seen = 0
    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        subfolders[:] = [name for name in subfolders if not _is_litter(name)]
        if (seen := seen + len(names) + 1) > MAX_ENTRIES:
            raise BadImages(f"it has more than {MAX_ENTRIES:,} entries")
        for path in (Path(folder, name) for name in names):
            if not path.is_fifo():  # opening one would wait for ever
                yield path.relative_to(root).as_posix(), partial(io.FileIO, path)


def _member_name(member: zipfile.ZipInfo) -> str:
    name = member.filename
    if not member.flag_bits & _UTF8_NAMES:
        with suppress(UnicodeError):  # macOS and Info-ZIP write UTF-8 without saying so
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")


def _tidy(found: Iterable[tuple[str, Opener]], keep: Collection[str]) -> Files:
    paths = [(PurePosixPath(unicodedata.normalize("NFC", name)).parts, opener) for name, opener in found]
    paths = [(parts, opener) for parts, opener in paths if parts and not any(map(_is_litter, parts))]
    while (wrapper := _wrapper([parts for parts, _ in paths if _is_picture(parts[-1])])) and wrapper not in keep:
        paths = [(parts[1:] if parts[:-1][:1] == (wrapper,) else parts, opener) for parts, opener in paths]
    ordered = natsorted(paths, key=lambda path: (path[0][-1], path[0]), alg=ns.IGNORECASE | ns.PATH)
    names = ["/".join(parts) for parts, _ in ordered]
    if repeated := [name for name, times in Counter(names).items() if times > 1 and _is_picture(name)]:
        raise BadImages(f"it holds {some(repeated)} more than once; keep one")
    return {name: opener for name, (_, opener) in zip(names, ordered, strict=True)}


def _wrapper(pictures: list[tuple[str, ...]]) -> str | None:
    """The one folder that holds everything, unless it is a numbered class's."""
    tops = {parts[0] if len(parts) > 1 else "" for parts in pictures}
    if len(tops) != 1:
        return None
    top = tops.pop()
    return None if re.fullmatch(r"[0-9]{1,3}", top) and all(len(parts) == 2 for parts in pictures) else top


def _is_picture(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER
