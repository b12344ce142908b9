"""Everything that a strategy knows about its campaign."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import torch
from torch import Tensor


class Phase(IntEnum):
    RAM = 0  # not fooled yet, so epsilon and kappa rise
    REFINE = 1  # fooled, and shrinking
    LOCKED = 2  # finished, or pinned by a person


@dataclass(frozen=True, kw_only=True)
class Overrides:
    """What a person has pinned, per image. The phase is -1, and the others NaN, where nobody has."""

    phase: Tensor
    epsilon: Tensor
    kappa: Tensor

    @classmethod
    def none(cls, count: int) -> "Overrides":
        unset = torch.full((count,), torch.nan)
        return cls(phase=torch.full((count,), -1), epsilon=unset, kappa=unset)


@dataclass(frozen=True, kw_only=True)
class History:
    """N images and the Q candidates that the target has answered, oldest first, on the CPU.

    An image's first answer is always to its clean original. Replies get lost, so a round may have no
    answers at all, and an image may have none yet.
    """

    originals: Tensor  # N x C x H x W, float32 in [0, 1]
    labels: Tensor  # N; meaningless for an image without an answer
    goals: Tensor | None  # N: the class to reach, in a targeted campaign
    overrides: Overrides

    image: Tensor  # Q: which original each candidate was made from
    round: Tensor  # Q: counted from 1
    candidates: Tensor  # Q x C x H x W
    logits: Tensor  # Q x K, at any scale and offset; NaN for a class that the target did not report
    fooled: Tensor  # Q: the target's verdict

    rounds_spent: int
    rounds_allowed: int
    labels_only: bool = False  # then `logits` is one-hot
    eight_bit: bool = False  # then candidates are rounded to 1/255 before they are sent

    @cached_property
    def norms(self) -> Tensor:
        """Q: each candidate's L2 distance from its original."""
        parts = zip(self.candidates.split(256), self.image.split(256), strict=True)
        return torch.cat([(sent - self.originals[image]).flatten(1).norm(dim=1) for sent, image in parts])

    @cached_property
    def answered(self) -> Tensor:
        """N: whether the target has answered the clean image."""
        return torch.bincount(self.image, minlength=len(self.originals)) > 0

    @cached_property
    def best_norm(self) -> Tensor:
        """N: the L2 of the smallest change that fooled the target; infinite where none has."""
        unfooled = torch.full((len(self.originals),), torch.inf)
        return unfooled.scatter_reduce(0, self.image[self.fooled], self.norms[self.fooled], "amin")

    @cached_property
    def best(self) -> Tensor:
        """N x C x H x W: each image's best verified example, or the original where there is none."""
        rows = (self.fooled & (self.norms == self.best_norm[self.image])).nonzero().flatten()
        best = self.originals.clone()
        for row in rows.tolist():
            best[self.image[row]] = self.candidates[row]
        return best

    @cached_property
    def open(self) -> Tensor:
        """N: the images that a strategy may spend slots on."""
        return self.answered & (self.best_norm > 0) & (self.overrides.phase != Phase.LOCKED)

    @property
    def score(self) -> float:
        """Mean L2 / sqrt(C*H*W), with 1 for an image that is not fooled."""
        return float((self.best_norm / self.originals[0].numel() ** 0.5).clamp(max=1).mean())
