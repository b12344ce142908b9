"""What a solver is given, and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from redloop_models.core.criteria import Criterion
from redloop_models.solvers.geometry import GEOMETRIES, Geometry

_SOFTNESS = 0.3


def contest(criterion: Criterion, classes: int) -> tuple[bool, int]:
    """Whether an image's own class must rise, and the place among the others of the class that it is compared with."""
    ranked = -np.arange(classes, dtype=np.float32)[None]
    rising, falling = (int(each[0]) for each in criterion.contrast(ranked, np.zeros(1, np.int64)))
    return rising == 0, max(rising, falling)


def margins(logits: Tensor, classes: Tensor, *, targeted: bool, place: int = 1) -> Tensor:
    """N: positive once `place` other classes beat `classes`, or, if targeted, once fewer do."""
    own = logits.gather(1, classes[:, None])[:, 0]
    rival = logits.scatter(1, classes[:, None], -torch.inf).topk(place).values[:, -1]
    return own - rival if targeted else rival - own


@dataclass(frozen=True)
class Problem:
    """Images in [0, 1] to push across a model's boundary. All tensors are on the model's device."""

    model: Callable[[Tensor], Tensor]
    images: Tensor
    classes: Tensor  # N: the class to leave or, if targeted, to reach
    targeted: bool = False
    offset: Tensor | None = None  # N x K, added to the model's logits
    place: int = 1  # how many other classes must beat it
    norm: str = "l2"

    @property
    def geometry(self) -> Geometry:
        return GEOMETRIES[self.norm]

    def __getitem__(self, rows: slice | Tensor) -> "Problem":
        offset = None if self.offset is None else self.offset[rows]
        return replace(self, images=self.images[rows], classes=self.classes[rows], offset=offset)

    def margin(self, candidates: Tensor) -> Tensor:
        """As `margins`. Far from the boundary the top rival need not be the nearest, so the gradient blends them."""
        logits = self.model(candidates).float()
        if self.offset is not None:
            logits = logits + self.offset
        fixed, own = logits.detach(), self.classes[:, None]
        margin = margins(fixed, self.classes, targeted=self.targeted, place=self.place)
        temperature = (-_SOFTNESS * margin[:, None]).clamp(min=1e-20)
        others = fixed.scatter(1, own, -torch.inf)
        nearness = -(others - others.topk(self.place).values[:, -1:]).abs()
        weights = (nearness / temperature).softmax(1).scatter(1, own, -1.0)
        return margin + ((logits - fixed) * weights).sum(1) * (-1 if self.targeted else 1)


@dataclass(frozen=True)
class Solution:
    """The smallest change that reached the margin or, where none did, the one that came closest."""

    candidates: Tensor
    found: Tensor

    @classmethod
    def join(cls, parts: Sequence["Solution"]) -> "Solution":
        return cls(torch.cat([part.candidates for part in parts]), torch.cat([part.found for part in parts]))
