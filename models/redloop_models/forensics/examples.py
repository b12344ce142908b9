"""The pictures of a folder or zip, listed without being decoded, so that any number can stream through."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np

from redloop_models.images import BadImages, decode_picture, open_collection
from redloop_models.images.image_set import shown, some
from redloop_models.images.pictures import SUFFIXES, Opener

_SPLITS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


@dataclass(frozen=True)
class Example:
    name: str
    opener: Opener
    label: str | None = None  # its class's folder
    split: str | None = None  # train, val or test

    def decode(self) -> np.ndarray:
        """3 x H x W uint8, at its own size. Raises BadImages, naming it."""
        return decode_picture(self.name, self.opener)


@contextmanager
def open_examples(path: Path, *, classes: Collection[str] = ()) -> Iterator[list[Example]]:
    """Every picture. The layout is [SPLIT/][CLASS/]picture, with any further folders inside a class."""
    if not path.exists():
        raise BadImages(f"{path}: no such folder or file")
    with open_collection(path, keep=classes) as files:
        examples = []
        for name, opener in files.items():
            if name.lower().endswith(SUFFIXES):
                folders = list(PurePosixPath(name).parts[:-1])
                split = _SPLITS[folders.pop(0).lower()] if folders and folders[0].lower() in _SPLITS else None
                examples.append(Example(shown(name), opener, shown(folders[0]) if folders else None, split))
        if not examples:
            raise BadImages(f"{path.name}: there are no pictures in it")
        yield examples


def for_training(examples: list[Example]) -> list[Example]:
    """All but the test split."""
    return _labelled([example for example in examples if example.split != "test"])


def for_evaluation(examples: list[Example]) -> list[Example]:
    """A labelled test split if there is one, or else val, or else everything."""
    test = [example for example in examples if example.split == "test" and example.label]
    return _labelled(test or [example for example in examples if example.split == "val"] or examples)


def for_prediction(examples: list[Example]) -> list[Example]:
    """The test split if there is one, or else everything; under their file names, unless those repeat."""
    chosen = [example for example in examples if example.split == "test"] or examples
    names = [PurePosixPath(example.name).name for example in chosen]
    if len(set(names)) < len(names):
        return chosen
    return [replace(example, name=name) for example, name in zip(chosen, names, strict=True)]


def _labelled(examples: list[Example]) -> list[Example]:
    loose = [example.name for example in examples if example.label is None]
    if loose or not examples:
        raise BadImages(f"each picture must be in its class's folder, as in train/CLASS/1.png; not so: {some(loose)}")
    return examples
