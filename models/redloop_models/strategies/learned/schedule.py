"""Which images get the slots, and what each is to try."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from redloop_models.strategies.history import History, Phase
from redloop_models.strategies.learned.replies import Replies

OPENING_ROUNDS = 2
_FIRST_RADIUS, _GROWTH = 0.013, 1.4  # root mean square of the change
_KAPPA_STEP = 0.1  # of the logits' spread, for each failure
_TRIES_BEFORE_FALLBACK = 4
_BANKING_TURNS = 2
_FAVOUR = 0.5  # an image's share of the slots grows as its norm to this power


@dataclass(frozen=True, kw_only=True)
class Schedule:
    image: Tensor  # one entry a slot
    phase: Tensor  # this and the rest: one entry an image
    cap: Tensor
    kappa: Tensor
    banking: Tensor  # the campaign is ending, so it stops exploring and secures what it has learned
    overdue: Tensor  # not fooled in time


def schedule(history: History, replies: Replies, slots: int) -> Schedule:
    pinned, fooled = history.overrides, history.best_norm.isfinite()
    phase = pinned.phase.where(pinned.phase >= 0, torch.where(fooled, Phase.REFINE, Phase.RAM))
    ramming = phase == Phase.RAM
    rounds = history.round[replies.rows]
    tries = (rounds[:, 1:] > rounds[:, :-1]).sum(1)
    failures = (tries - OPENING_ROUNDS + 1).clamp(0, 13)

    # With more images than slots, a turn for each takes several rounds.
    turns_left = (history.rounds_allowed - history.rounds_spent) / math.ceil(int(history.open.sum()) / slots)
    ending = turns_left <= _BANKING_TURNS
    radius = _FIRST_RADIUS * history.originals[0].numel() ** 0.5 * _GROWTH**failures
    cap = radius.where(ramming, radius.minimum(history.best_norm))
    kappa = _KAPPA_STEP * replies.spread * failures.clamp(max=5) * ramming
    late = (tries >= _TRIES_BEFORE_FALLBACK) | (turns_left <= 1)
    return Schedule(
        image=_share_out(history, replies, slots, tries, ending),
        phase=phase,
        cap=pinned.epsilon.where(pinned.epsilon.isfinite(), cap),
        kappa=pinned.kappa.where(pinned.kappa.isfinite(), kappa),
        banking=fooled & ~ramming & ending,
        overdue=late & ramming & ~fooled & pinned.epsilon.isnan(),
    )


def _share_out(history: History, replies: Replies, slots: int, tries: Tensor, ending: bool) -> Tensor:
    """The score is a mean, and more replies shrink every norm by a like factor, so large norms get more."""
    images = history.open.nonzero().flatten()
    norms, counts = history.best_norm[images], replies.counts[images]
    typical = norms.where(norms.isfinite(), torch.nan).nanmedian().nan_to_num(1)
    need = (norms / typical).clamp(max=3) ** _FAVOUR
    most = math.ceil(slots / len(images)) + 2
    claims = need[:, None] / (counts[:, None] + torch.arange(most))
    # Early and late, every image has a slot before any has two, the longest waiting first.
    waited = history.rounds_spent + 1 - history.round[replies.rows[images].amax(1)]
    claims[:, 0] += 10 * waited * ((tries[images] <= _TRIES_BEFORE_FALLBACK) | norms.isinf() | ending)
    return images[claims.flatten().topk(slots).indices // most].sort().values
