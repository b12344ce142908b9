"""Arrays of any usual layout and type, as one kind of image set."""

from collections import Counter
from typing import Any

import numpy as np
from PIL import Image

from redloop_models.images.array_files import Arrays
from redloop_models.images.array_roles import Roles, find_roles
from redloop_models.images.image_set import MAX_LABEL, BadImages, ImageSet, check_count, check_size, shown, some
from redloop_models.images.labels import WrittenLabels, number_classes
from redloop_models.images.listing import MAX_FOLDER_ENTRIES
from redloop_models.images.options import ReadOptions
from redloop_models.images.sampling import describe_selection, sampled

_ROUNDING = 1e-5
_NEARLY_BLACK = 17 / 255
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def read_arrays(arrays: Arrays, options: ReadOptions) -> ImageSet:
    roles = find_roles(arrays, options)
    stored = arrays[roles.images]
    if not stored.shape:
        stored.read(None)  # which says what is wrong with it
    axes = _axes(stored.shape, roles.labels and arrays[roles.labels].shape[:1] == (3,))
    count, channels, height, width = (1 if axis is None else stored.shape[axis] for axis in axes)
    check_count(kept := min(count, options.sample or count, options.limit or count))
    if count > MAX_FOLDER_ENTRIES:
        raise BadImages(f"{count:,} images are over the limit of {MAX_FOLDER_ENTRIES:,} to take a sample from")
    size = options.size or (width, height)
    check_size(kept, channels, height, width)
    check_size(kept, options.channels or channels, *size[::-1])

    numbered = number_classes(_labels(arrays, roles, count), options.first_label) if roles.labels else None
    labels = numbered.labels if numbered else None
    ids, names = _ids(arrays[roles.ids].read(None) if roles.ids else None, count)
    chosen = sampled(range(count), labels, options)[: options.limit]
    images = stored.read(None if len(chosen) == count else chosen)
    images = images[:, None] if images.ndim == 3 else images.transpose([axis or 0 for axis in axes])
    pixels = _reshaped(_unit_range(images, options.bit_depth), size, options.channels)
    selection, notes = describe_selection(roles.splits, roles.split, count, bool(labels), options)
    if images.dtype.kind != "f" and pixels.max() < _NEARLY_BLACK:
        notes.append(f"The images come out nearly black: whole numbers count from 0 to 255, and reach {images.max()}.")
    return ImageSet(
        pixels=pixels,
        ids=[ids[row] for row in chosen],
        names=[names[row] for row in chosen],
        labels=labels and [labels[row] for row in chosen],
        class_names=numbered.class_names if numbered else None,
        labelling=numbered.labelling if numbered else None,
        selection=selection,
        notes=notes + (numbered.notes if numbered else []) + roles.notes,
    )


def _axes(shape: tuple[int, ...], three_labels: object) -> tuple[int, int | None, int, int]:
    """Where the images, channels, rows and columns are."""
    # 3 x H x W could be one colour image or three grey ones, unless the labels tell.
    if len(shape) == 3 and (shape[0] != 3 or three_labels) and shape[2] != 3:
        return 0, None, 1, 2
    if len(shape) == 4 and shape[1] in (1, 3):
        return 0, 1, 2, 3
    if len(shape) == 4 and shape[3] in (1, 3):
        return 0, 3, 1, 2
    raise BadImages(f"'images' has the shape {shape}; expected N x C x H x W or N x H x W x C, with 1 or 3 channels")


def _unit_range(images: np.ndarray, bit_depth: int | None) -> np.ndarray:
    if images.dtype.kind not in "fiu":
        raise BadImages(f"'images' has the type {images.dtype}; expected floats in [0, 1] or uint8")
    low, high = float(images.min()), float(images.max())
    if not np.isfinite([low, high]).all():
        bad = np.flatnonzero(~np.isfinite(images).all(axis=(1, 2, 3)))
        raise BadImages(f"'images' holds NaN or infinity, at position {some(bad)}; mend or drop those")
    top = 1 if images.dtype.kind == "f" else 2 ** (bit_depth or 8) - 1
    if low < -_ROUNDING or high > top + _ROUNDING:
        mend = "undo the normalisation" if low < -_ROUNDING else "divide by 255" if high <= 255.01 else "rescale them"
        if images.dtype.kind != "f" and low >= 0 and high < 2**16:
            depth = (int(high).bit_length() + 1) // 2 * 2
            mend = f"if they hold {depth}-bit data, add --bit-depth {depth}"
        raise BadImages(f"'images' ranges from {low:.4g} to {high:.4g}, but must be floats in [0, 1] or uint8; {mend}")
    pixels = np.array(images, np.float32, order="C")
    pixels /= top
    return pixels.clip(0, 1, out=pixels)


def _reshaped(pixels: np.ndarray, size: tuple[int, int], channels: int | None) -> np.ndarray:
    if channels == 1 and pixels.shape[1] == 3:
        pixels = np.einsum("nchw,c->nhw", pixels, _LUMA)[:, None].clip(0, 1)
    if size != (pixels.shape[3], pixels.shape[2]):
        pixels = np.array([[Image.fromarray(plane).resize(size) for plane in image] for image in pixels]).clip(0, 1)
    return pixels.repeat(3, axis=1) if channels == 3 and pixels.shape[1] == 1 else pixels


def _labels(arrays: Arrays, roles: Roles, count: int) -> WrittenLabels:
    name = str(roles.labels)
    labels = arrays[name].read(None)
    if labels.ndim == 2 and (labels.shape[1] == 1 or labels.shape == (1, count)):
        labels = labels.ravel()
    elif labels.ndim == 2 and labels.dtype.kind in "fiub":
        if not (np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()):
            raise BadImages(f"{name!r} has the shape {labels.shape} but is not one-hot; give one class an image")
        labels = labels.argmax(axis=1)
    if labels.shape != (count,):
        raise BadImages(f"there are {count} images, but {name!r} has the shape {labels.shape}; give one an image")
    listed = _text(arrays[roles.class_names].read(None)) if roles.class_names else None
    if (words := _text(labels)) is not None:
        return WrittenLabels(words, "sheet", order=listed if listed and {*words} <= {*listed} else ())
    if labels.dtype.kind not in "fiub":
        raise BadImages(f"{name!r} has the type {labels.dtype}; expected whole numbers")
    if (odd := labels[~np.isin(labels, np.arange(MAX_LABEL + 1))]).size:
        raise BadImages(f"{name!r} holds {odd[0]}; a label is a whole number from 0 to {MAX_LABEL}")
    names = dict(enumerate(listed)) if listed and labels.max() < len(listed) else {}
    return WrittenLabels([*map(str, labels.astype(int).tolist())], "array", numbered_names=names)


def _text(array: np.ndarray) -> list[str] | None:
    if array.dtype.kind not in "US":
        return None
    try:
        return (np.strings.decode(array, "utf-8") if array.dtype.kind == "S" else array).ravel().tolist()
    except UnicodeDecodeError as error:
        raise BadImages("its labels are not UTF-8 text; save them as str") from error


def _ids(ids: np.ndarray | None, count: int) -> tuple[list[int], list[str]]:
    given = np.arange(count) if ids is None else ids.ravel()
    if len(given) != count:
        raise BadImages(f"there are {count} images, but {len(given)} 'image_ids'")
    values: list[Any] = given.tolist()
    if given.dtype.kind == "f" and all(value.is_integer() for value in values):
        values = [int(value) for value in values]
    words = given.dtype.kind == "U"
    if not words and not all(type(value) is int and abs(value) < 2**63 for value in values):
        raise BadImages("'image_ids' must be whole numbers or text")
    if repeated := [value for value, times in Counter(values).items() if times > 1]:
        raise BadImages(f"'image_ids' repeats {some(repeated)}; replies are matched by id, so each must be unique")
    return list(range(count)) if words else values, [shown(value) for value in values]
