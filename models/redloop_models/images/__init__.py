"""The one reader of users' images: `.pt`, `.npz`, a folder or a zip. It imports torch only for `.pt`."""

from pathlib import Path

from redloop_models.images.arrays import read_arrays
from redloop_models.images.folders import read_collection
from redloop_models.images.image_set import MAX_FILE_BYTES, BadImages, ImageSet
from redloop_models.images.listing import Listing, PictureFile, list_pictures, open_collection
from redloop_models.images.pictures import decode_picture

__all__ = [
    "BadImages",
    "ImageSet",
    "Listing",
    "PictureFile",
    "decode_picture",
    "list_pictures",
    "open_collection",
    "read_images",
]


def read_images(
    path: Path | str,
    *,
    size: tuple[int, int] | None = None,
    channels: int | None = None,
    name: str | None = None,
    limit: int | None = None,
) -> ImageSet:
    """`size` is width and height. `name` is what the user calls the file, if that is not its path.

    With `limit`, only the first so many images are kept.
    """
    path, name = Path(path), name or str(path)
    suffix = Path(name).suffix.lower()
    try:
        if channels not in (None, 1, 3):
            raise BadImages("channels must be 1 or 3")
        if not path.is_dir() and path.stat().st_size > MAX_FILE_BYTES:
            raise BadImages(f"it is over the limit of {MAX_FILE_BYTES // 2**30} GB; use fewer images")
        if path.is_dir() or suffix == ".zip":
            with open_collection(path) as files:
                return read_collection(files, size, channels, limit)
        if suffix in (".pt", ".pth", ".npz"):
            return read_arrays(path, is_torch=suffix != ".npz", size=size, channels=channels, limit=limit)
        raise BadImages("give a .pt or .npz file, a folder of pictures or a .zip of one")
    except OSError as error:
        raise BadImages(f"{name}: {error.strerror or error}") from error
    except BadImages as error:
        raise BadImages(f"{name}: {error}") from error
