"""Arrays of any usual layout and type, as one kind of image set."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from redloop_models.images.array_files import Arrays, load_npz, load_pt
from redloop_models.images.image_set import MAX_LABEL, BadImages, ImageSet, check_size, shown, some
from redloop_models.images.labels import number_classes

_NAMES = {
    "images": ("images", "image", "x", "X", "data", "arr_0"),
    "labels": ("labels", "label", "y", "Y", "targets", "arr_1"),
    "ids": ("image_ids", "ids"),
}
_ROUNDING = 1e-5
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def read_arrays(
    path: Path, *, is_torch: bool, size: tuple[int, int] | None, channels: int | None, limit: int | None
) -> ImageSet:
    arrays = (load_pt if is_torch else load_npz)(path, {name for names in _NAMES.values() for name in names})
    images, labels, ids = (_pick(arrays, role) for role in _NAMES)
    if images is None:
        raise BadImages(f"it has no 'images', only: {some(arrays) or 'nothing'}")
    images = _channels_first(images, None if labels is None else labels.size)
    check_size(*images.shape)
    width, height = size or (images.shape[3], images.shape[2])
    check_size(len(images[:limit]), channels or images.shape[1], height, width)
    numbers, class_names = (None, None) if labels is None else _labels(labels, len(images))
    image_ids, names = _ids(ids, len(images))
    pixels = _reshaped(_unit_range(images[:limit]), (width, height), channels)
    return ImageSet(
        pixels=pixels,
        ids=image_ids[:limit],
        names=names[:limit],
        labels=numbers and numbers[:limit],
        class_names=class_names,
    )


def _pick(arrays: Arrays, role: str) -> np.ndarray | None:
    return next((arrays[name] for name in _NAMES[role] if name in arrays), None)


def _channels_first(images: np.ndarray, label_count: int | None) -> np.ndarray:
    shape = images.shape
    # 3 x H x W could be one colour image or three grey ones, unless the labels tell.
    if images.ndim == 3 and (shape[0] != 3 or label_count == 3) and shape[2] != 3:
        return images[:, None]
    if images.ndim == 4 and shape[1] in (1, 3):
        return images
    if images.ndim == 4 and shape[3] in (1, 3):
        return images.transpose(0, 3, 1, 2)
    raise BadImages(f"'images' has the shape {shape}; expected N x C x H x W or N x H x W x C, with 1 or 3 channels")


def _unit_range(images: np.ndarray) -> np.ndarray:
    if images.dtype.kind not in "fiu":
        raise BadImages(f"'images' has the type {images.dtype}; expected floats in [0, 1] or uint8")
    low, high = float(images.min()), float(images.max())
    if not np.isfinite([low, high]).all():
        bad = np.flatnonzero(~np.isfinite(images).all(axis=(1, 2, 3)))
        raise BadImages(f"'images' holds NaN or infinity, at position {some(bad)}; mend or drop those")
    top = 1 if images.dtype.kind == "f" else 255
    if low < -_ROUNDING or high > top + _ROUNDING:
        mend = "undo the normalisation" if low < -_ROUNDING else "divide by 255" if high <= 255.01 else "rescale them"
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


def _labels(labels: np.ndarray, count: int) -> tuple[list[int], list[str] | None]:
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and labels.dtype.kind in "fiub":
        if not (np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()):
            raise BadImages(f"'labels' has the shape {labels.shape} but is not one-hot; give one class an image")
        labels = labels.argmax(axis=1)
    if labels.shape != (count,):
        raise BadImages(f"there are {count} images, but 'labels' has the shape {labels.shape}; give one an image")
    if labels.dtype.kind == "U":
        return number_classes(labels.tolist())
    if labels.dtype.kind not in "fiub":
        raise BadImages(f"'labels' has the type {labels.dtype}; expected whole numbers")
    if (odd := labels[~np.isin(labels, np.arange(MAX_LABEL + 1))]).size:
        raise BadImages(f"'labels' holds {odd[0]}; a label is a whole number from 0 to {MAX_LABEL}")
    return labels.astype(int).tolist(), None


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
