"""Compare strategies on 224 px photos against an ImageNet model, into results/learned_large_images.json."""

import argparse
import csv
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from arena import Case
from redloop_models.strategies.learned import Learned
from redloop_models.strategies.learned.strategy import FOR_LARGE_IMAGES
from redloop_models.strategies.lock_and_ram import LockAndRam
from redloop_models.surrogates import load_timm
from scores import RESULTS, measure, record

STRATEGIES = {"learned": Learned, "lock-and-ram": LockAndRam}


def load_photos(folder: Path, model: str, count: int) -> Case:
    """The first `count` photos of the NIPS 2017 development set that the model gets right."""
    target, images, labels = load_timm(model), [], []
    with (folder / "images.csv").open() as table:
        for row in csv.DictReader(table):
            photo = Image.open(folder / "images" / f"{row['ImageId']}.png").convert("RGB").resize((224, 224))
            image, label = torch.from_numpy(np.array(photo)).permute(2, 0, 1) / 255, int(row["TrueLabel"]) - 1
            if target(image[None]).argmax() == label:
                images.append(image)
                labels.append(label)
            if len(images) == count:
                break
    return Case(model, target, torch.stack(images), torch.tensor(labels))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="the folder `dataset` of github.com/yuyang-long/SSA")
    parser.add_argument("--target", default="timm/densenet121.ra_in1k")
    parser.add_argument("--strategies", nargs="+", choices=STRATEGIES, default=list(STRATEGIES))
    parser.add_argument("--images", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=24)
    parser.add_argument("--out", type=Path, default=RESULTS / "learned_large_images.json")
    options = parser.parse_args()
    case = load_photos(options.photos, options.target, options.images)
    for name in options.strategies:
        # The learned strategy picks these by itself.
        surrogates = [] if name == "learned" else [load_timm(member) for member in FOR_LARGE_IMAGES]
        result = measure(STRATEGIES[name](surrogates=surrogates), case, options.rounds)
        record(options.out, case.name, f"{name}, {options.rounds} rounds, {options.images} images", 0, result)


if __name__ == "__main__":
    main()
