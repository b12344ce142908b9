"""A folder of pictures, or its zip, read as a person would."""

import re
import zipfile
import zlib
from pathlib import PurePosixPath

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
from redloop_models.images.listing import Files, is_picture
from redloop_models.images.pictures import SUFFIXES, decode_picture, peek


def read_collection(files: Files, size: tuple[int, int] | None, channels: int | None, limit: int | None) -> ImageSet:
    names = [name for name in files if is_picture(name)]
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
    if skipped := [name for name in files if not is_picture(name) and name not in sheets]:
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
