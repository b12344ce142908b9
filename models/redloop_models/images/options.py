"""What a user may say about how images are read."""

from dataclasses import dataclass
from pathlib import Path

from redloop_models.images.image_set import BadImages

NO_LABELS = "none"
FOLDER_LABELS = "folders"


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    size: tuple[int, int] | None = None  # width and height; without it each image keeps its own
    channels: int | None = None
    bit_depth: int | None = None  # how many bits of a 16-bit file are used
    split: str | None = None
    sample: int | None = None  # so many images, balanced by class
    sample_seed: int = 0
    limit: int | None = None  # only the first so many
    labels_from: str | None = None  # a sheet's or an array's name, `folders` or `none`
    label_column: str | None = None
    first_label: int | None = None  # the number of the first class
    annotations: Path | str | None = None  # a COCO file: a path on this machine, or else a name among the images' files

    def __post_init__(self) -> None:
        if self.channels not in (None, 1, 3):
            raise BadImages("channels must be 1 or 3")
        if self.bit_depth not in (None, *range(8, 17)):
            raise BadImages("bit_depth must be from 8 to 16")
        if self.first_label not in (None, 0, 1):
            raise BadImages("first_label must be 0 or 1")
        if self.sample is not None and self.sample < 1:
            raise BadImages("sample must be 1 or more")
