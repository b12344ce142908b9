"""The targets, and the kinds of reply."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.functional import center_crop, resize

from photos import own_classes as own
from photos.dataset import PARTS, read_photo
from redloop_models.core import imagenet
from redloop_models.core.outputs import Answers, OutputSpace
from redloop_models.surrogates import load_timm

REPLIES = ("logits", "rounded", "top5", "threshold", "labels")


@dataclass(frozen=True)
class PhotoTarget:
    checkpoint: str
    listed_as: str | None = None  # its backbone's name in redloop's list
    build: Callable | None = None  # from `own_classes`; without it, the checkpoint serves as it is
    grouping: own.Grouping | None = None
    served: bool = False  # it gets 8-bit photos at their own 299 px, resizes them to 256 and crops the middle 224
    folder: Path = Path()

    def __call__(self, images: Tensor) -> Tensor:
        with torch.no_grad():
            if self.served:
                return self.network(center_crop(resize((images * 255).round().byte(), [256]), [224]) / 255)
            return self.network(images)

    @property
    def network(self) -> Callable[[Tensor], Tensor]:
        return self.build(self.folder, self.checkpoint, self.grouping) if self.build else load_timm(self.checkpoint)

    def with_gradients(self, images: Tensor) -> Tensor:
        return self.network(center_crop(resize(images, [256]), [224]) if self.served else images)

    @cached_property
    def groups(self) -> Tensor:
        """The target's class for each of ImageNet's."""
        if self.grouping is None:
            return torch.arange(1000)
        return torch.tensor([own.names_of(self.grouping).index(self.grouping(label)) for label in range(1000)])

    def class_name(self, number: int) -> str:
        return own.names_of(self.grouping)[number] if self.grouping else imagenet.description(number)


_VIT = "timm/vit_small_patch16_224.augreg_in21k_ft_in1k"
_CONVNEXT = "timm/convnext_tiny.fb_in22k_ft_in1k"
_DIRECT = {
    "dino-head": PhotoTarget("timm/vit_small_patch14_dinov2.lvd142m", "DINOv2-S", own.frozen, own.five),
    "resnet-head": PhotoTarget("timm/resnet18.tv_in1k", "ResNet-18", own.frozen, own.two),
    "tuned-resnet": PhotoTarget("timm/resnet18.a1_in1k", "ResNet-18 (A1)", own.lightly_tuned, own.five),
    "tuned-vit": PhotoTarget(_VIT, "ViT-S/16", own.regrouped, own.five),
    "tuned-transformer": PhotoTarget(
        "timm/vit_small_patch16_224.augreg_in21k", "ViT-S/16", own.lightly_tuned, own.five
    ),
    "tuned-convnext": PhotoTarget(_CONVNEXT, "ConvNeXt-T (ImageNet-22k)", own.regrouped, own.twelve),
    "densenet-head": PhotoTarget("timm/densenet121.ra_in1k", None, own.frozen, own.five),
    "densenet": PhotoTarget("timm/densenet121.ra_in1k"),
    "vit": PhotoTarget(_VIT, "ViT-S/16"),
    "mobilenet-v2": PhotoTarget("timm/mobilenetv2_100.ra_in1k", "MobileNetV2"),
    # No attack is tuned on these.
    "efficientnet-mlp": PhotoTarget(
        "timm/efficientnet_b0.ra_in1k", "EfficientNet-B0", partial(own.frozen, hidden=128), own.twenty
    ),
    "zero-shot": PhotoTarget("google/siglip-base-patch16-224", "SigLIP-B/16", own.zero_shot, own.twelve),
    "swin": PhotoTarget("timm/swin_tiny_patch4_window7_224.ms_in1k", "Swin-T"),
    "inception": PhotoTarget("timm/inception_v3.tv_in1k"),
}
TARGETS = _DIRECT | {f"served-{name}": replace(target, served=True) for name, target in _DIRECT.items()}


@cache
def load_photos(target: PhotoTarget, part: str, count: int) -> list[tuple[Tensor, int]]:
    """The first photos of that part that the target gets right, with their labels."""

    def labelled(row: int) -> tuple[Tensor, int]:
        photo, label = read_photo(target.folder, row, None if target.served else 224)
        return photo, own.names_of(target.grouping).index(target.grouping(label)) if target.grouping else label

    right = ((photo, label) for photo, label in map(labelled, PARTS[part]) if target(photo[None]).argmax() == label)
    return list(islice(right, count))


def told(logits: Tensor, replies: str) -> Tensor:
    """What a reply gives away. Probabilities have four decimals, and NaN is a class that is left out."""
    if replies == "logits":
        return logits
    if replies == "labels":
        return torch.nn.functional.one_hot(logits.argmax(1), logits.shape[1]).float()
    scores, classes = logits.softmax(1).topk(min(5, logits.shape[1]) if replies == "top5" else logits.shape[1])
    return torch.full_like(logits, torch.nan).scatter(1, classes, scores.round(decimals=4).clamp(min=5e-5).log())


class Replier:
    """A target as redloop hears it. Logits have no names. Short replies' classes are numbered as they turn up."""

    def __init__(self, target: PhotoTarget, replies: str) -> None:
        self._target, self._replies, self._seen = target, replies, list[int]()

    def __call__(self, pixels: np.ndarray) -> Answers:
        logits = told(self._target(torch.from_numpy(pixels)), self._replies)
        if self._replies == "logits":
            return Answers(logits.numpy(), OutputSpace(kind="logits", classes=logits.shape[1]))
        named = (logits > 0 if self._replies == "labels" else ~logits.isnan()).nonzero()[:, 1].tolist()
        self._seen = list(dict.fromkeys([*self._seen, *named]))
        kind = {"labels": "labels", "top5": "top-k"}.get(self._replies, "probabilities")
        space = OutputSpace(
            kind=kind,
            classes=max(len(self._seen), 2),
            names=tuple(map(self._target.class_name, self._seen)),
            complete=kind == "probabilities",
            certainty=None if kind == "labels" else 1,
        )
        return Answers(logits[:, self._seen].numpy(), space)
