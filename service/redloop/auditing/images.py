"""Images that are already in memory, read by the same rules as files."""

import io
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from redloop.auditing import datasets
from redloop.errors import BadInput, as_bad_input
from redloop.schemas.runs import RunSpec
from redloop_models.core.limits import MIN_SIDE
from redloop_models.core.pictures import Picture
from redloop_models.images import ImageSet, PictureFile, ReadOptions, read_images
from redloop_models.images.array_files import StoredArray
from redloop_models.images.arrays import read_arrays
from redloop_models.images.folders import decode_all
from redloop_models.images.image_set import SpooledImages, shown


def image_set(images: Any, labels: Any, reading: RunSpec) -> ImageSet:
    with as_bad_input():
        if isinstance(images, str | Path):
            if labels is not None:
                raise BadInput("a path brings its own labels; to give them yourself, pass a list of the files")
            return read_images(images, annotations=reading.annotations, **reading.reader_options)
        if reading.annotations:
            raise BadInput("annotations name their pictures' files, so give the images as a folder or a zip")
        options = ReadOptions(**reading.reader_options)
        if datasets.is_torch_data(images):
            return _from_torch_data(images, labels, options)
        return _from_memory(images, labels, options)


def _from_memory(images: Any, labels: Any, options: ReadOptions, names: list[str] | None = None) -> ImageSet:
    if not isinstance(images, list | tuple):
        return _from_arrays(_array(images), labels, options, names)
    if not any(isinstance(each, str | Path | Image.Image) for each in images):
        arrays = [_array(each) for each in images]
        if len({(each.shape, each.dtype) for each in arrays}) == 1:
            return _from_arrays(np.stack(arrays), labels, options, names)
    return _from_pictures(images, _selected(len(images), labels, options, names), options)


def _from_torch_data(source: Any, labels: Any, options: ReadOptions) -> ImageSet:
    """`labels`, if given, stand in place of its own."""
    if labels is not None and not datasets.is_indexed(source):
        raise BadInput("a loader or a stream may come in any order, so it must bring its own labels")
    names = datasets.class_names_of(source) if labels is None else None
    if options.sample is None or not datasets.is_indexed(source):
        images, own = datasets.gathered(datasets.pairs_in(source))
        return _from_memory(images, own if labels is None else labels, options, names)
    if labels is None:
        labels = datasets.all_or_none([label for _, label in datasets.pairs_in(source)])
    chosen = _selected(len(source), labels, options, names)
    images, _ = datasets.gathered(datasets.pairs_in(source, chosen.ids))
    read = _from_memory(images, None, replace(options, sample=None, labels_from=None))
    return _with_pixels(chosen, read.packed or read.pixels, chosen.names, read.notes)


def _array(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):  # a torch tensor, on any device
        return (value.float() if value.is_floating_point() else value).numpy(force=True)
    if isinstance(value, list | tuple):
        return np.array([_array(each) for each in value])
    array = np.asarray(value)
    return np.array(array.tolist()) if array.dtype.hasobject and array.ndim == 1 else array  # as pandas holds text


def _from_arrays(images: np.ndarray, labels: Any, options: ReadOptions, names: list[str] | None = None) -> ImageSet:
    if images.ndim == 0:
        raise BadInput("the images must be an array, a tensor, a list of pictures, a torch Dataset or a path")
    arrays = {"images": images} | ({} if labels is None else {"labels": _array(labels)})
    if names and labels is not None:
        arrays["class_names"] = np.array(names)
    stored = {name: StoredArray(array.shape, partial(_rows, array)) for name, array in arrays.items()}
    return read_arrays(stored, options)


def _rows(array: np.ndarray, rows: Sequence[int] | None) -> np.ndarray:
    return array if rows is None else array[list(rows)]


def _selected(count: int, labels: Any, options: ReadOptions, names: list[str] | None) -> ImageSet:
    """Blanks stand in for the images while the labels are read and the sample is chosen."""
    blanks = np.zeros((count, 1, MIN_SIDE, MIN_SIDE), np.float32)
    return _from_arrays(blanks, labels, replace(options, size=None), names)


def _from_pictures(pictures: Sequence[Any], chosen: ImageSet, options: ReadOptions) -> ImageSet:
    """Each keeps its size."""
    files = [_file(pictures[position], position, options) for position in chosen.ids]
    pixels, notes = decode_all(files, options)
    return _with_pixels(chosen, pixels, [shown(file.name) for file in files], notes)


def _with_pixels(chosen: ImageSet, pixels: np.ndarray | SpooledImages, names: list[str], notes: list[str]) -> ImageSet:
    return ImageSet(
        pixels=pixels,
        ids=chosen.ids,
        names=names,
        labels=chosen.labels,
        class_names=chosen.class_names,
        labelling=chosen.labelling,
        selection=chosen.selection,
        from_pictures=isinstance(pixels, SpooledImages),
        notes=chosen.notes + notes,
    )


def _file(picture: Any, position: int, options: ReadOptions) -> PictureFile:
    if isinstance(picture, str | Path):
        if not Path(picture).is_file():
            raise BadInput(f"{picture}: there is no such file")
        return PictureFile(Path(picture).name, partial(io.FileIO, picture))
    if isinstance(picture, Image.Image):
        picture.save(content := io.BytesIO(), "TIFF", exif=picture.getexif())  # it holds every mode
        return PictureFile(str(position), partial(io.BytesIO, content.getvalue()))
    pixels = _from_arrays(_array(picture)[None], None, ReadOptions(bit_depth=options.bit_depth))[0]
    return PictureFile(str(position), partial(io.BytesIO, Picture(pixels).file()))
