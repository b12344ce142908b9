"""The photos, the targets, and the kinds of reply."""

import csv
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import center_crop, resize

from redloop_models.core import imagenet
from redloop_models.core.outputs import Answers, OutputSpace
from redloop_models.surrogates import load_timm

FIRST_ROW = {"tuning": 0, "final": 500}


@dataclass(frozen=True)
class PhotoTarget:
    model: str
    served: bool = False  # it gets 8-bit photos at their own 299 px, resizes them to 256 and crops the middle 224

    def __call__(self, images: Tensor) -> Tensor:
        with torch.no_grad():
            return load_timm(self.model)(center_crop(resize(images, [256]), [224]) if self.served else images)


TARGETS = {
    "densenet": PhotoTarget("densenet121.ra_in1k"),
    "vit": PhotoTarget("vit_small_patch16_224.augreg_in21k_ft_in1k"),
    "mobilenet-v2": PhotoTarget("mobilenetv2_100.ra_in1k"),
    "served-densenet": PhotoTarget("densenet121.ra_in1k", served=True),
    # Nothing is tuned on these two.
    "swin": PhotoTarget("swin_tiny_patch4_window7_224.ms_in1k"),
    "inception": PhotoTarget("inception_v3.tv_in1k"),
}


@cache
def load_photos(folder: Path, target: PhotoTarget, part: str, count: int) -> list[tuple[Tensor, int]]:
    """The first photos of that part of the NIPS 2017 development set that the target gets right, with their labels."""
    photos = []
    with (folder / "images.csv").open() as table:
        for row in list(csv.DictReader(table))[FIRST_ROW[part] :]:
            photo = Image.open(folder / "images" / f"{row['ImageId']}.png").convert("RGB")
            photo = photo if target.served else photo.resize((224, 224))
            image, label = (
                torch.from_numpy(np.array(photo)).permute(2, 0, 1).contiguous() / 255,
                int(row["TrueLabel"]) - 1,
            )
            if target(image[None]).argmax() == label:
                photos.append((image, label))
            if len(photos) == count:
                break
    return photos


def told(logits: Tensor, replies: str) -> Tensor:
    """What a reply gives away. The top five are probabilities to four decimals; NaN is a class that is left out."""
    if replies == "labels":
        return torch.nn.functional.one_hot(logits.argmax(1), logits.shape[1]).float()
    if replies == "top5":
        scores, classes = logits.softmax(1).topk(5)
        return torch.full_like(logits, torch.nan).scatter(1, classes, scores.round(decimals=4).clamp(min=5e-5).log())
    return logits


class Replier:
    """A target as redloop hears it. Short replies name their classes, which are numbered as they turn up."""

    def __init__(self, target: PhotoTarget, replies: str) -> None:
        self._target, self._replies, self._seen = target, replies, list[int]()

    def __call__(self, pixels: np.ndarray) -> Answers:
        logits = told(self._target(torch.from_numpy(pixels)), self._replies)
        if self._replies == "logits":
            return Answers(logits.numpy(), OutputSpace(kind="logits", classes=logits.shape[1]))
        named = (logits > 0 if self._replies == "labels" else ~logits.isnan()).nonzero()[:, 1].tolist()
        self._seen = list(dict.fromkeys([*self._seen, *named]))
        names = tuple(map(imagenet.description, self._seen))
        kind = "labels" if self._replies == "labels" else "top-k"
        space = OutputSpace(kind=kind, classes=max(len(names), 2), names=names, complete=False)
        return Answers(logits[:, self._seen].numpy(), space)
