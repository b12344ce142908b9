"""The bounded part of a campaign that one round of the label search looks at."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from redloop_models.core.history import History
from redloop_models.strategies.fallback import best_change, best_rows

_MOST_ANSWERS = 1500  # the fit is cubic in them
_OTHER_IMAGES = 200  # that lend their best changes, beside those that have a slot


@dataclass(frozen=True, kw_only=True)
class Scene:
    """Some images, numbered afresh from 0, and the answers that say most about them."""

    images: np.ndarray  # their numbers in the campaign, ascending
    originals: Tensor
    references: Tensor
    best: Tensor  # each one's best change, or zero
    best_norm: Tensor
    rows: np.ndarray

    @classmethod
    def of(cls, history: History, planned: np.ndarray, generator: torch.Generator) -> Self:
        """Best examples and the planned images' answers come first, and then the latest."""
        fooled = np.flatnonzero(history.open & (history.best_row >= 0))
        others = fooled[torch.randperm(len(fooled), generator=generator)[:_OTHER_IMAGES].numpy()]
        images = np.union1d(planned, others)
        rows = np.concatenate([history.rows_of(image)[1:][-_MOST_ANSWERS:] for image in images.tolist()])
        is_planned = np.isin(history.rows["image"][rows], planned)
        priority = rows + len(history) * (np.isin(rows, best_rows(history, images)).astype(np.int64) + is_planned)
        originals = np.stack([history.original(image) for image in images.tolist()])
        return cls(
            images=images,
            originals=torch.from_numpy(originals),
            references=torch.from_numpy(history.references[images]),
            best=torch.from_numpy(np.stack([best_change(history, image) for image in images.tolist()])),
            best_norm=torch.from_numpy(history.best_norm[images]).float(),
            # A clean answer teaches nothing, which leaves the prior.
            rows=rows[np.argsort(-priority)[:_MOST_ANSWERS]] if len(rows) else history.rows_of(planned[0])[:1],
        )

    def places(self, images: np.ndarray) -> Tensor:
        return torch.from_numpy(np.searchsorted(self.images, images))
