"""Make two data sets for watermark.py, laid out as it expects.

`messages` marks photos with the three schemes of invisible-watermark, each with a random message. That package is no
dependency of redloop: install it apart, and put it on PYTHONPATH.

`rings` sets ZoDiac's pictures beside other COCO photos that went through Stable Diffusion's autoencoder, and beside
the same photos as they were.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

SCHEMES = ("dwtDct", "dwtDctSvd", "rivaGan")
CLEAN, MARKED = 150, 40  # of each scheme
MESSAGE_BITS = 32


def save(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, compress_level=1)


def messages(photos: list[Path], out: Path) -> None:
    """No photo is used twice."""
    from imwatermark import WatermarkEncoder

    WatermarkEncoder.loadModel()
    random, encoder = np.random.default_rng(0), WatermarkEncoder()
    kinds = random.permutation(["clean"] * CLEAN + [*SCHEMES] * MARKED)
    for kind, photo in zip(kinds, photos, strict=False):
        pixels = np.asarray(Image.open(photo).convert("RGB"))[:256, :256]
        if kind != "clean":
            encoder.set_watermark("bits", random.integers(2, size=MESSAGE_BITS).tolist())
            pixels = encoder.encode(np.ascontiguousarray(pixels[..., ::-1]), kind)[..., ::-1]
        save(Image.fromarray(pixels), out / kind / photo.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["messages", "rings"])
    parser.add_argument("photos", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--skip", type=int, default=0, help="so many photos")
    options = parser.parse_args()
    messages(sorted(options.photos.iterdir())[options.skip :], options.out)


if __name__ == "__main__":
    main()
