"""The target's replies, in the form that lock-and-ram reads them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from redloop_models.solvers.problem import margins
from redloop_models.strategies.history import History


@dataclass(frozen=True)
class Replies:
    logits: Tensor  # Q x K, finite
    margin: Tensor  # Q: positive when fooled
    classes: Tensor  # N: to leave or, in a targeted campaign, to reach
    clean: Tensor  # N: the row of each image's first answer
    latest: Tensor  # N: the row of its last
    best: Tensor  # N: the row of its best example, or else of its first answer

    @classmethod
    def of(cls, history: History) -> "Replies":
        rows = torch.arange(len(history.image))

        def pick(among: Tensor, reduce: str, default: Tensor) -> Tensor:
            return default.scatter_reduce(0, history.image[among], rows[among], reduce, include_self=False)

        # An unreported class scores no more than the lowest that was reported.
        known = history.logits.isfinite()
        lowest = history.logits.where(known, torch.inf).amin(1, keepdim=True)
        lone = known.sum(1, keepdim=True) == 1
        logits = history.logits.where(known, lowest - lone.float()).nan_to_num(0, 0, 0)
        classes = history.labels if history.goals is None else history.goals
        clean = pick(rows, "amin", torch.zeros(len(history.originals), dtype=torch.long))
        return cls(
            logits=logits,
            margin=margins(logits, classes[history.image], targeted=history.goals is not None),
            classes=classes,
            clean=clean,
            latest=pick(rows, "amax", clean),
            best=pick(history.fooled & (history.norms == history.best_norm[history.image]), "amax", clean),
        )
