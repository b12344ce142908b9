"""Which pictures of a folder or zip train, evaluate or get a verdict. None is decoded, so any number can stream."""

import hashlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from redloop_models.core.outputs import class_key
from redloop_models.images import BadImages, PictureFile, list_pictures
from redloop_models.images.image_set import shown, some
from redloop_models.images.listing import Listing


@contextmanager
def open_examples(path: Path, *, classes: Collection[str] = ()) -> Iterator[Listing]:
    """Each class has one spelling: that of `classes`, or else the first that train has."""
    with ExitStack() as opened:
        try:
            listing = opened.enter_context(list_pictures(path, classes=classes))
            if not listing.pictures:
                raise BadImages(" ".join(["there are no pictures in it.", *listing.notes]))
        except BadImages as error:
            raise BadImages(f"{path.name}: {error}") from error
        spellings = {class_key(name): name for name in classes}
        for _, label in sorted({(each.split != "train", each.label) for each in listing.pictures if each.label}):
            spellings.setdefault(class_key(label), shown(label))
        pictures = [
            replace(each, name=shown(each.name), label=each.label and spellings.get(class_key(each.label), each.label))
            for each in listing.pictures
        ]
        yield replace(listing, pictures=pictures)


def digest_of(pixels: np.ndarray) -> str:
    """The same for a picture under any name and in any lossless format."""
    return hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes()).hexdigest()[:16]


def for_training(examples: list[PictureFile]) -> list[PictureFile]:
    """All but the test split."""
    return _labelled([example for example in examples if example.split != "test"])


def for_evaluation(examples: list[PictureFile]) -> list[PictureFile]:
    """A labelled test split if there is one, or else val, or else everything."""
    test = [example for example in examples if example.split == "test" and example.label]
    return _labelled(test or [example for example in examples if example.split == "val"] or examples)


def for_prediction(examples: list[PictureFile]) -> list[PictureFile]:
    """The test split if there is one, or else everything; under their file names, unless those repeat."""
    chosen = [example for example in examples if example.split == "test"] or examples
    names = [PurePosixPath(example.name).name for example in chosen]
    if len(set(names)) < len(names):
        return chosen
    return [replace(example, name=name) for example, name in zip(chosen, names, strict=True)]


def _labelled(examples: list[PictureFile]) -> list[PictureFile]:
    loose = [example.name for example in examples if example.label is None]
    if loose or not examples:
        raise BadImages(f"each picture must be in its class's folder, as in train/CLASS/1.png; not so: {some(loose)}")
    return examples
