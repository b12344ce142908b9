"""The target's replies as regression data: on one scale, grouped by image, with the gaps marked."""

from dataclasses import dataclass

import torch
from torch import Tensor

from redloop_models.strategies.history import History


@dataclass(frozen=True)
class Replies:
    logits: Tensor  # Q x K in units of `spread`; an upper bound where not `known`
    known: Tensor  # Q x K
    spread: float  # of the clean images' logits
    rows: Tensor  # N x T: each image's replies, oldest first, padded with its first
    counts: Tensor  # N: how many of `rows` are not padding

    @classmethod
    def of(cls, history: History) -> "Replies":
        counts = torch.bincount(history.image, minlength=len(history.originals))
        order = history.image.argsort(stable=True)
        places = torch.arange(int(counts.max()))
        starts = (counts.cumsum(0) - counts).clamp(max=len(order) - 1)
        rows = order[starts[:, None] + places * (places < counts[:, None])]

        reported = history.logits.isfinite()
        lowest = history.logits.where(reported, torch.inf).amin(1)
        bounded = history.logits.where(reported, lowest[:, None]).nan_to_num(0, 0, 0).float()
        # Probabilities that are too small to report all arrive as their round's lowest value.
        floors = torch.full((int(history.round.max()) + 1,), torch.inf)
        floors = floors.scatter_reduce(0, history.round, lowest.float(), "amin")
        at_floor = reported & (bounded == floors[history.round, None])
        saturated = at_floor & (history.round.bincount(at_floor.sum(1))[history.round, None] > 1)

        centred = bounded - bounded.mean(1, keepdim=True)
        spread = float(centred[rows[counts > 0, 0]].double().square().mean().sqrt()) or 1.0
        return cls(centred / spread, reported & ~saturated, spread, rows, counts)

    def latest(self, images: Tensor, limit: int) -> tuple[Tensor, Tensor]:
        """Rows of the clean reply and the newest others, `limit` in all, and which of them are not padding."""
        counts = self.counts[images, None]
        places = torch.arange(min(limit, int(counts.max())))
        skipped = (counts - limit).clamp(min=0) * (places > 0)
        return self.rows[images].gather(1, places + skipped), places < counts

    def sample(self, images: Tensor, limit: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """As `latest`, but only a third are the newest: the rest are drawn from all the older ones."""
        counts = self.counts[images, None]
        places = torch.arange(int(counts.max()))
        sure = (places == 0) | (places >= counts - limit // 3)
        merit = (torch.rand(sure.shape, generator=generator) + sure).where(places < counts, -1)
        chosen = merit.topk(min(limit, len(places))).indices.sort().values
        return self.rows[images].gather(1, chosen), chosen < counts

    def completed(self, rows: Tensor, valid: Tensor, predicted: Tensor) -> Tensor:
        """The logits of images x replies `rows`, with unknown ones taken from `predicted`, up to their bound."""
        logits, known = self.logits[rows].to(predicted.device), self.known[rows].to(predicted.device)
        if known.all():
            return logits
        # The prediction is off by a constant for each reply, and by another for each class of each image.
        error, by_class = logits - predicted, torch.zeros_like(logits[:, :1])
        for _ in range(8):
            by_reply = _mean(error - by_class, known, dim=2)
            by_class = _mean(error - by_reply, known & valid.to(known.device)[..., None], dim=1)
        logits = logits.where(known, logits.minimum(predicted + by_reply + by_class))
        return logits - logits.mean(2, keepdim=True)


def _mean(values: Tensor, counted: Tensor, dim: int) -> Tensor:
    return (values * counted).sum(dim, keepdim=True) / counted.sum(dim, keepdim=True).clamp(min=1)
