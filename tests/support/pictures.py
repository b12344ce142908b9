"""A small data set for both forensic tasks: noise, with a faint pattern of its own on each class but `clean`."""

import numpy as np
from PIL import Image

SIDE = 32
_Y, _X = np.indices((SIDE, SIDE))
PATTERNS = {"clean": 0 * _X, "rows": _Y % 2, "=columns": _X % 2}


def write_data_set(root, count=8, seed=0):
    """Returns the class of each picture in `test`. One more there, broken.png, cannot be read."""
    generator, truths = np.random.default_rng(seed), {}
    for label, pattern in PATTERNS.items():
        for index in range(2 * count + 2):
            name = f"{label}-{index}.png"
            path = root / ("test" if index >= 2 * count else f"{('train', 'val')[index % 2]}/{label}") / name
            pixels = generator.uniform(90, 150, 3) + generator.normal(0, 2, (SIDE, SIDE, 3)) + 12 * pattern[..., None]
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.astype(np.uint8)).save(path)
            truths |= {name: label} if index >= 2 * count else {}
    (root / "test/broken.png").write_bytes(b"no picture")
    return truths
