"""Which images get the slots, and what each is to try."""

import math
from dataclasses import dataclass

import numpy as np

from redloop_models.core.history import History
from redloop_models.strategies import spending
from redloop_models.strategies.fallback import overdue
from redloop_models.strategies.learned.pace import Pace

_OPENING_TURNS = 2
_FIRST_RADIUS, _GROWTH = 0.013, 1.4  # as a share of the diagonal
_KAPPA_STEP = 0.1  # of the logits' spread, for each failure
_EARLY_TURNS = 4
_BANKING_TURNS = 2
_FAVOUR = 0.5  # an image's share of the slots grows as its norm to this power


@dataclass(frozen=True, kw_only=True)
class Schedule:
    image: np.ndarray  # one entry a slot, in order
    opening: bool  # too little is known for anything but noise
    turns_left: float
    cap: np.ndarray  # this and the rest: one entry an image
    kappa: np.ndarray
    banking: np.ndarray  # the campaign is ending, so it stops exploring and secures what it has learned
    overdue: np.ndarray  # for how many turns it should have been fooled by now; negative before that


def count_turns(history: History, turns: np.ndarray, counted: int) -> np.ndarray:
    """N: `turns`, with the rounds in which each image was answered after the first `counted` rows."""
    fresh = history.rows[counted:]
    visits = np.unique(fresh["round"] * len(turns) + fresh["image"])
    return turns + np.bincount(visits % len(turns), minlength=len(turns))


def schedule(history: History, turns: np.ndarray, spread: float, slots: int, pace: Pace) -> Schedule:
    ramming, tries = history.ramming, (turns - 1).clip(0)
    turns_left = spending.turns_left(history, slots)
    ending = turns_left <= _BANKING_TURNS
    images = np.flatnonzero(spending.deserving(history))
    probes = (history.answers - 1).clip(0).sum() / max(min(slots, len(images)), 1)
    opening = probes < 0.75 * (_OPENING_TURNS if turns_left > 4 else 1) or tries.sum() < min(2, len(images))

    # A campaign that is about to end cannot wait for the radius to grow.
    failures = (tries - _OPENING_TURNS + 1).clip(0) + 2 * max(4 - math.ceil(turns_left), 0) * ramming
    radius = _FIRST_RADIUS * (1 + history.target.noisy) * history.diagonals * _GROWTH ** failures.clip(max=13)
    cap = np.where(ramming, radius, np.minimum(radius, history.best_norm))
    aim = spending.aims(history)
    cap = np.where(np.isfinite(aim) & (aim > 0), np.minimum(aim, radius) if opening else aim, cap)
    # An image that has a substitute may have overshot, so every other turn asks for no margin.
    pressing = ramming & ((history.substitute_row < 0) | (tries % 2 == 0))
    kappa = _KAPPA_STEP * spread * failures.clip(max=5) * pressing + history.clearance

    # A burst must leave every image its last turns.
    spare = (history.slots_left - _BANKING_TURNS * len(images)) // max(len(images), 1)
    burst = 1 if opening else max(min(pace.burst(history.answers.sum() / len(turns)), spare, slots), 1)
    visits = _share_out(history, images, slots // burst, burst, (tries <= _EARLY_TURNS) | ending)
    return Schedule(
        image=np.sort(np.resize(visits, slots if len(visits) else 0)),
        opening=bool(opening),
        turns_left=turns_left,
        cap=np.where(np.isnan(history.pinned_epsilon), cap, history.pinned_epsilon),
        kappa=np.where(np.isnan(history.pinned_kappa), kappa, history.pinned_kappa),
        banking=(~ramming | np.isfinite(aim)) & ending,
        overdue=overdue(history, tries, turns_left),
    )


def _share_out(history: History, images: np.ndarray, visits: int, burst: int, urgent: np.ndarray) -> np.ndarray:
    """The score is a mean, and more replies shrink every norm by a like factor, so large norms get more."""
    if not len(images):
        return images
    norms, counts = history.best_norm[images], history.answers[images]
    fooled = np.isfinite(norms)
    need = (norms / (np.median(norms[fooled]) if fooled.any() else 1)).clip(max=3) ** _FAVOUR
    most = math.ceil(visits / len(images)) + 2
    claims = need[:, None] / (counts[:, None] + burst * np.arange(most))
    # Early and late, every image has a slot before any has two, those that have waited longest first.
    latest = np.full(len(history.open), -1)
    recent = history.rows["image"][-2 * burst * len(history.open) :]
    latest[recent] = np.arange(len(recent))
    claims[:, 0] += 10 * (len(recent) - latest[images]) * (urgent[images] | ~fooled & (burst == 1))
    return images[np.argpartition(-claims.ravel(), visits - 1)[:visits] // most]
