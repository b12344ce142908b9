"""Make two data sets for watermark.py, laid out as it expects.

`messages` marks photos with the three schemes of invisible-watermark, each with a random message. That package is no
dependency of redloop: install it apart, and put it on PYTHONPATH.

`rings` sets ZoDiac's pictures beside other COCO photos. All are scaled to 512 px and then down to 128, which keeps
the rings, of ten cycles a picture at most, and little of what Stable Diffusion's decoder leaves.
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


def rings(marked: list[Path], photos: list[Path], out: Path) -> None:
    for kind, paths in (("ZoDiac", marked), ("clean", photos)):
        for path in paths:
            save(Image.open(path).convert("RGB").resize((512, 512)).reduce(4), out / kind / f"{path.stem}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["messages", "rings"])
    parser.add_argument("out", type=Path)
    parser.add_argument("photos", type=Path, nargs="+")
    parser.add_argument("--marked", type=Path, help="ZoDiac's pictures")
    parser.add_argument("--skip", type=int, default=0, help="so many photos")
    options = parser.parse_args()
    photos = [path for folder in options.photos for path in sorted(folder.iterdir())][options.skip :]
    if options.kind == "messages":
        messages(photos, options.out)
    else:
        rings(sorted(options.marked.iterdir()), photos, options.out)


if __name__ == "__main__":
    main()
