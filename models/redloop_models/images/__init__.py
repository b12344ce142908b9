"""The one reader of users' images: a folder, a zip, NumPy arrays, `.pt` or parquet. It imports torch only for `.pt`.

images = read_images("photos", split="val", sample=100)
images.names[0], images.labels[0], images[0].shape
"""

import io
import os
from functools import partial
from pathlib import Path
from typing import Any

from redloop_models.images.array_files import Arrays, load_pt, open_npz, stored_npy
from redloop_models.images.array_roles import may_describe
from redloop_models.images.arrays import read_arrays
from redloop_models.images.folders import read_annotated, read_folder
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
    if options.annotations and not (path.is_dir() or suffix == ".zip"):
        raise BadImages("annotations name their pictures' files, so give the images as a folder or a zip")
    if path.is_dir() or suffix == ".zip":
        with list_pictures(path, ordered=False, whole=whole) as listing:
            if options.annotations:
                return read_annotated(listing, options.annotations, options)
            shards = {file: opener for file, opener in listing.others.items() if file.lower().endswith(".parquet")}
            # A repository of shards may also have pictures for its page.
            if shards and (not listing.pictures or any("-of-0" in file for file in shards)):
                return _read_parquet(shards, options)
            if not listing.pictures and (arrays := _npy_files(listing.others)):
                return read_arrays(arrays, options)
            return read_folder(listing, options)
    opener = partial(io.FileIO, path)
    if is_picture(name.name):
        return read_folder(Listing([PictureFile(name.name, opener)], {}), options)
    if suffix == ".parquet":
        return _read_parquet({name.name: opener}, options)
    if suffix == ".npy":
        # An upload lies among other files under a name that is not its own.
        beside = path.parent.glob("*.npy") if path.name == name.name else ()
        others = _npy_files({file.name: partial(io.FileIO, file) for file in beside if file.is_file() and file != path})
        arrays = {stem: each for stem, each in others.items() if may_describe(stem, each.shape, name.stem)}
        return read_arrays(arrays | {name.stem: stored_npy(name.stem, opener)}, options)
    if suffix == ".npz":
        with open_npz(path, whole=whole) as arrays:
            return read_arrays(arrays, options)
    if suffix in (".pt", ".pth"):
        return read_arrays(load_pt(path, whole=whole), options)
    raise BadImages("give a folder of pictures or a .zip of one, or a .npz, .npy, .pt or .parquet file")


def _npy_files(files: Files) -> Arrays:
    """Named by their paths, less the folders that wrap them all."""
    paths = [path for path in files if path.lower().endswith(".npy")]
    wrapper = os.path.commonprefix(paths).rfind("/") + 1  # noqa: RUF071  # the last, partial name is cut off
    return {path[wrapper:-4]: stored_npy(path[wrapper:-4], files[path]) for path in paths}


def _read_parquet(shards: Files, options: ReadOptions) -> ImageSet:
    from redloop_models.images.parquet import read_parquet  # pyarrow is slow to import

    return read_parquet(shards, options)
