"""What the attack needs of a detector. Boxes are left, top, right and bottom, in the picture's own pixels."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Boxes:
    corners: Tensor  # N x 4
    classes: Tensor  # N, as the detector counts them
    scores: Tensor  # N


@dataclass(frozen=True)
class Proposals:
    corners: Tensor  # N x 4
    logits: Tensor  # N x classes, differentiable in the image
    handles: Tensor  # a row for each, by which `propose` finds it again


@dataclass(kw_only=True)
class Detector(ABC):
    name: str
    classes: int  # the background among them
    background: int
    class_names: Sequence[str] | None  # of all but the background, in order
    device: torch.device
    reports_every_proposal: bool = False  # under its likeliest class, however low that scores

    @abstractmethod
    def detect(self, picture: Tensor) -> Boxes:
        """From 3 x H x W uint8, with the detector's ordinary settings. The result is on the CPU."""

    @abstractmethod
    def propose(self, image: Tensor, handles: Tensor | None = None) -> Proposals:
        """From 3 x H x W in [0, 1]: dense new proposals, or earlier ones scored again."""

    def propose_roughly(self, image: Tensor) -> Proposals:
        """As `propose`, at a lower precision if that is quicker."""
        return self.propose(image)

    @property
    def object_classes(self) -> list[int]:
        return [index for index in range(self.classes) if index != self.background]
