"""Some of the target's replies as regression data: on one scale, grouped by image, with the gaps marked."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from redloop_models.core.history import History

_SAMPLE = 200  # clean replies, which set the scale


def clean_spread(history: History) -> float:
    """The root mean square of the clean images' centred scores."""
    rows = [history.rows_of(image)[:1] for image in np.flatnonzero(history.answered)[:_SAMPLE].tolist()]
    scores = _bounded(torch.from_numpy(history.scores(np.concatenate(rows)))).double()
    return float((scores - scores.mean(1, keepdim=True)).square().mean().sqrt()) or 1.0


@dataclass(frozen=True, kw_only=True)
class Replies:
    """N images with T replies each, on the CPU. The clean one is first, and pads the images that have fewer."""

    images: Tensor  # N
    rows: Tensor  # N x T
    valid: Tensor  # N x T: not padding
    logits: Tensor  # N x T x K in units of the spread; an upper bound where not `known`
    known: Tensor  # N x T x K
    noise: float  # the deviation of a logit between two answers to one picture

    @classmethod
    def latest(cls, history: History, images: Tensor, limit: int, spread: float) -> Self:
        """The clean reply and the newest others, `limit` in all."""
        rows = [history.rows_of(image) for image in images.tolist()]
        return cls._of(history, images, [np.concatenate([own[:1], own[1:][1 - limit :]]) for own in rows], spread)

    @classmethod
    def sample(cls, history: History, images: Tensor, limit: int, spread: float, generator: torch.Generator) -> Self:
        """As `latest`, but only a third are the newest: the rest are drawn from all the older ones."""
        chosen = []
        for own in map(history.rows_of, images.tolist()):
            merit = torch.rand(len(own), generator=generator)
            merit[0], merit[-(limit // 3) :] = 2, 2
            chosen.append(own[merit.topk(min(limit, len(own))).indices.sort().values.numpy()])
        return cls._of(history, images, chosen, spread)

    @classmethod
    def _of(cls, history: History, images: Tensor, chosen: Sequence[np.ndarray], spread: float) -> Self:
        counts, flat = torch.tensor([len(own) for own in chosen]), np.concatenate(chosen)
        valid = torch.arange(int(counts.max())) < counts[:, None]
        places = (counts.cumsum(0) - counts)[:, None] + torch.arange(valid.shape[1]) * valid
        scores = torch.from_numpy(history.scores(flat))
        bounded = _bounded(scores)
        known = scores.isfinite() & ~_saturated(scores, torch.from_numpy(history.rows["request"][flat]))
        return cls(
            images=images,
            rows=torch.from_numpy(flat)[places],
            valid=valid,
            logits=((bounded - bounded.mean(1, keepdim=True)) / spread)[places],
            known=known[places],
            noise=history.noise / 2**0.5 / spread,
        )

    def completed(self, predicted: Tensor) -> Tensor:
        """The logits, on the device of `predicted`, with unknown ones taken from it up to their bound."""
        logits = self.logits.to(predicted.device)
        if self.known.all():
            return logits
        known, valid = self.known.to(predicted.device), self.valid.to(predicted.device)
        # The prediction is off by a constant for each reply, and by another for each class of each image.
        error, by_class = logits - predicted, torch.zeros_like(logits[:, :1])
        for _ in range(8):
            by_reply = _mean(error - by_class, known, dim=2)
            by_class = _mean(error - by_reply, known & valid[..., None], dim=1)
        logits = logits.where(known, logits.minimum(predicted + by_reply + by_class))
        return logits - logits.mean(2, keepdim=True)


def _bounded(scores: Tensor) -> Tensor:
    """An unreported class scores no more than the lowest that was reported."""
    reported = scores.isfinite()
    return scores.where(reported, scores.where(reported, torch.inf).amin(1, keepdim=True)).nan_to_num(0, 0, 0)


def _saturated(scores: Tensor, requests: Tensor) -> Tensor:
    """Probabilities that are too small to report all arrive as their reply's lowest value."""
    if scores.shape[1] == 2:  # one of the two may well be a constant, as a threshold is
        return torch.zeros_like(scores, dtype=torch.bool)
    reply = requests.unique(return_inverse=True)[1]
    lowest = scores.nan_to_num(torch.inf).amin(1)
    floors = torch.full_like(lowest, torch.inf).scatter_reduce(0, reply, lowest, "amin")
    at_floor = scores == floors[reply, None]
    return at_floor & (reply.bincount(at_floor.sum(1))[reply, None] > 1)


def _mean(values: Tensor, counted: Tensor, dim: int) -> Tensor:
    return (values * counted).sum(dim, keepdim=True) / counted.sum(dim, keepdim=True).clamp(min=1)
