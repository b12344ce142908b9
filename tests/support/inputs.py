"""Writes small data sets."""

import numpy as np
from PIL import Image


def levels(number, height=6, width=8):
    """H x W x 3, and different for each number."""
    return ((np.arange(height * width * 3) * 7 + number * 31) % 256).astype(np.uint8).reshape(height, width, 3)


def write(folder, pictures=(), **files):
    """`pictures` are paths, or a dict from path to content: an array for a picture, or else text or bytes."""
    given = pictures if isinstance(pictures, dict) else {path: levels(number) for number, path in enumerate(pictures)}
    for name, content in (given | {name.replace("_", "."): text for name, text in files.items()}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, np.ndarray):
            Image.fromarray(content).save(folder / name)
        else:
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def labels_of(images):
    """Each image's label by its name, as a word or a number."""
    words = [images.class_names[label] for label in images.labels] if images.class_names else images.labels
    return dict(zip(images.names, words, strict=True))
