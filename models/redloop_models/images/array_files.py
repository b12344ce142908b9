"""Named arrays out of `.npz` and `.pt` files, without trusting their headers or running their code."""

import math
import pickle
import warnings
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from redloop_models.images.archives import open_archive
from redloop_models.images.image_set import MAX_VALUES, BadImages, shown

Arrays = dict[str, np.ndarray | None]
"""Every name in the file; None under those that were not asked for."""


def load_npz(path: Path, wanted: Collection[str]) -> Arrays:
    with open_archive(path) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        return {name: _npy(archive, member) if name in wanted else None for name, member in members.items()}


def load_pt(path: Path, wanted: Collection[str]) -> Arrays:
    import torch

    with open_archive(path) as archive:
        if any(member.filename.endswith(".pkl") and member.file_size > 2**24 for member in archive.infolist()):
            raise BadImages("it holds more than tensors; save a dict of tensors with torch.save")
    try:
        with warnings.catch_warnings(action="ignore"):
            content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError as error:
        raise BadImages(
            "it holds Python objects, which could run code; save only tensors, as "
            "torch.save({'images': ..., 'labels': ...}, path)"
        ) from error
    except Exception as error:
        raise BadImages(f"torch cannot read it ({shown(error)}); save it again with torch.save") from error
    if isinstance(content, torch.Tensor):
        content = {"images": content}
    elif isinstance(content, tuple | list) and len(content) == 2:
        content = dict(zip(("images", "labels"), content, strict=True))
    if not isinstance(content, dict):
        raise BadImages("expected a dict with 'images' and, if you have them, 'labels' and 'image_ids'")
    return {str(name): _from_torch(name, value) if name in wanted else None for name, value in content.items()}


def _npy(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    name = member.filename.removesuffix(".npy")
    try:
        with archive.open(member) as file:
            old = np.lib.format.read_magic(file) == (1, 0)
            shape, _, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(
                file
            )
            if dtype.hasobject:
                raise BadImages(f"{name!r} holds Python objects, which could run code; save one array of numbers")
            _check_count(name, shape)
            if math.prod(shape) * dtype.itemsize > member.file_size:
                raise BadImages(f"{name!r} claims the shape {shape}, but is cut short; save it again")
            file.seek(0)
            return np.lib.format.read_array(file, allow_pickle=False)
    except BadImages:
        raise
    except Exception as error:
        raise BadImages(f"{name!r} is damaged ({shown(error)}); save it again") from error


def _from_torch(name: str, value: Any) -> np.ndarray:
    import torch

    if isinstance(value, list | tuple) and len(value) <= 10**6:
        if all(isinstance(item, int | float) or (isinstance(item, str) and len(item) < 300) for item in value):
            return np.array(value)
        if all(isinstance(item, torch.Tensor) and item.shape == value[0].shape for item in value):
            _check_count(name, (len(value), *value[0].shape))
            value = torch.stack(list(value))
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided or value.is_quantized or value.is_meta:
        raise BadImages(f"{name!r} must be one ordinary tensor")
    _check_count(name, tuple(value.shape))  # an expanded view can claim any shape
    return (value.float() if value.is_floating_point() else value).numpy(force=True)


def _check_count(name: str, shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MAX_VALUES:
        raise BadImages(f"{name!r} has the shape {shape}, over the limit of {MAX_VALUES:,} values; use fewer images")
