"""The target's replies as regression data: on one scale, grouped by image, with the gaps marked."""

from dataclasses import dataclass

import torch
from torch import Tensor

from redloop_models.strategies.history import History


@dataclass(frozen=True)
class Replies:
    logits: Tensor  # Q x K in units of the clean logits' spread; an upper bound where not `known`
    known: Tensor  # Q x K
    rows: Tensor  # N x T: each image's replies, oldest first, padded with its first
    counts: Tensor  # N: how many of `rows` are not padding

    @classmethod
    def of(cls, history: History) -> "Replies":
        counts = torch.bincount(history.image, minlength=len(history.originals))
        order = history.image.argsort(stable=True)
        places = torch.arange(int(counts.max()))
        starts = (counts.cumsum(0) - counts).clamp(max=len(order) - 1)
        rows = order[starts[:, None] + places * (places < counts[:, None])]

        raw = history.logits.float()
        reported = raw.isfinite()
        bounded = raw.where(reported, raw.where(reported, torch.inf).amin(1, keepdim=True)).nan_to_num(0, 0, 0)
        # Saturated probabilities all arrive as the same lowest value, which says "at most this".
        lowest = reported & (bounded == bounded.min())
        known = reported & ~lowest if lowest.sum() > 1 else reported
        centred = bounded - bounded.mean(1, keepdim=True)
        spread = centred[rows[counts > 0, 0]].square().mean().sqrt()
        return cls(centred / (spread if spread > 0 else 1), known, rows, counts)

    def latest(self, images: Tensor, limit: int) -> tuple[Tensor, Tensor]:
        """The clean reply and the newest others, `limit` in all, and which of them are not padding."""
        counts = self.counts[images, None]
        places = torch.arange(min(limit, int(counts.max())))
        skipped = (counts - limit).clamp(min=0) * (places > 0)
        return self.rows[images].gather(1, places + skipped), places < counts

    def misfit(self, predicted: Tensor, rows: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """Split the errors of images x replies x classes into what varies within an image, and its offset.

        A constant added to one reply's logits is no error, and neither is a value below its upper bound.
        """
        error = self.logits[rows].to(predicted.device) - predicted
        known = self.known[rows].to(predicted.device)
        share = known * weight[..., None]
        offset = torch.zeros_like(error[:, :1])
        for _ in range(1 if self.known.all() else 4):
            error = error - _mean(error - offset, known, dim=2)
            offset = _mean(error, share, dim=1)
        local = error - offset
        return local.where(known, local.clamp(max=0)) * (weight[..., None] > 0), offset


def _mean(values: Tensor, weight: Tensor, dim: int) -> Tensor:
    return (values * weight).sum(dim, keepdim=True) / weight.sum(dim, keepdim=True).clamp(min=1e-9)
