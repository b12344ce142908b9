"""The one reader of users' images: a folder, a zip, `.npz`, `.pt` or parquet. It imports torch only for `.pt`.

images = read_images("photos", split="val", sample=100)
images.names[0], images.labels[0], images[0].shape
"""

import io
from functools import partial
from pathlib import Path
from typing import Any

from redloop_models.images.array_files import load_pt, open_npz
from redloop_models.images.arrays import read_arrays
from redloop_models.images.folders import read_folder
from redloop_models.images.image_set import MAX_FILE_BYTES, BadImages, ImageSet
from redloop_models.images.listing import Files, Listing, PictureFile, is_picture, list_pictures, open_collection
from redloop_models.images.options import ReadOptions
from redloop_models.images.pictures import decode_picture

__all__ = [
    "BadImages",
    "ImageSet",
    "Listing",
    "PictureFile",
    "ReadOptions",
    "decode_picture",
    "list_pictures",
    "open_collection",
    "read_images",
]


def read_images(path: Path | str, *, name: str | None = None, **options: Any) -> ImageSet:
    """`options` are those of `ReadOptions`. `name` is what the user calls the file, if that is not its path."""
    path, name = Path(path), name or str(path)
    try:
        return _read(path, Path(name), ReadOptions(**options))
    except OSError as error:
        raise BadImages(f"{name}: {error.strerror or error}") from error
    except BadImages as error:
        raise BadImages(f"{name}: {error}") from error


def _read(path: Path, name: Path, options: ReadOptions) -> ImageSet:
    suffix, whole = name.suffix.lower(), options.sample is None
    if not path.is_dir() and path.stat().st_size > MAX_FILE_BYTES and whole:
        raise BadImages(f"it is over the limit of {MAX_FILE_BYTES // 2**30} GB; take some images with --sample")
    if path.is_dir() or suffix == ".zip":
        with list_pictures(path, ordered=False, whole=whole) as listing:
            shards = {file: opener for file, opener in listing.others.items() if file.lower().endswith(".parquet")}
            # A repository of shards may also have pictures for its page.
            if shards and (not listing.pictures or any("-of-0" in file for file in shards)):
                return _read_parquet(shards, options)
            return read_folder(listing, options)
    opener = partial(io.FileIO, path)
    if is_picture(name.name):
        return read_folder(Listing([PictureFile(name.name, opener)], {}), options)
    if suffix == ".parquet":
        return _read_parquet({name.name: opener}, options)
    if suffix == ".npz":
        with open_npz(path, whole=whole) as arrays:
            return read_arrays(arrays, options)
    if suffix in (".pt", ".pth"):
        return read_arrays(load_pt(path, whole=whole), options)
    raise BadImages("give a folder of pictures or a .zip of one, or a .npz, .pt or .parquet file")


def _read_parquet(shards: Files, options: ReadOptions) -> ImageSet:
    from redloop_models.images.parquet import read_parquet  # pyarrow is slow to import

    return read_parquet(shards, options)
