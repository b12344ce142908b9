"""One method on one target, with one kind of reply, norm and budget."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from unittest.mock import patch

import numpy as np
import torch

from peers.oracle import BudgetSpentError
from photos.backbone_list import list_without
from photos.ledger import PhotoLedger
from photos.targets import TARGETS, PhotoTarget, Replier, load_photos
from redloop_models.backbones.catalogue import Entry, read_catalogue
from redloop_models.backbones.checkpoints import load_checkpoint
from redloop_models.backbones.record import Record
from redloop_models.core.allowance import Allowance
from redloop_models.core.criteria import Misclassified, Threshold
from redloop_models.core.history import Task
from redloop_models.core.local import LocalCampaign
from redloop_models.core.pictures import Medium
from redloop_models.core.threat_models import DISTANCES
from redloop_models.strategies.learned import Learned

SEARCHES = {
    "redloop": "the default",
    "parent": "only the checkpoint that the target was tuned from is on the list",
    "parent-given": "the same, and that checkpoint is the one surrogate",
    "unlisted": "the target's backbone is left off the list",
    "given": "the target's checkpoint is the one surrogate",
    "no-search": "the list is empty",
}
PEERS = {
    "floor": "photos.floor:floor",
    "committee": "photos.transfer_peers:committee",
    "gfcs": "photos.transfer_peers:gfcs",
    "bases": "photos.transfer_peers:bases",
    "square": "photos.query_peers:square",
    "simba": "photos.query_peers:simba",
    "hopskipjump": "photos.query_peers:hop_skip_jump",
    "rays": "photos.query_peers:rays",
}


class Timed:
    """A target that keeps its own CPU seconds, which are not the method's."""

    def __init__(self, target: PhotoTarget) -> None:
        self._target, self.seconds = target, 0.0

    def __getattr__(self, name: str):
        return getattr(self._target, name)

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        start = time.process_time()
        logits = self._target(images)
        self.seconds += time.process_time() - start
        return logits


def _entry(target: PhotoTarget) -> Entry:
    return next(each for each in read_catalogue() if each.name == target.listed_as)


def _backbone_list(method: str, target: PhotoTarget) -> AbstractContextManager:
    if method == "no-search":
        return patch.dict(os.environ, REDLOOP_BACKBONES="none")
    if method.startswith("parent"):
        return list_without(_entry(target).checkpoints[1:], target.listed_as)
    return list_without([target.listed_as] if method == "unlisted" and target.listed_as else [], None)


@dataclass(frozen=True)
class Experiment:
    part: str
    target: str
    replies: str
    norm: str
    answers: int
    photos: int
    method: str  # a peer may have a setting, as in gfcs:step=2
    seed: int = 0

    def __str__(self) -> str:
        return " ".join(map(str, astuple(self)))

    def measure(self, folder: Path, done: Sequence[dict] = ()) -> Iterator[list[dict]]:
        """For each photo: its norm over its diagonal, or 1 if it was not fooled, and the CPU seconds of an answer.

        A peer takes one photo at a time, and goes on from those that are `done`.
        """
        chosen = replace(TARGETS[self.target], folder=folder)
        photos, done = load_photos(chosen, self.part, self.photos), list(done)
        with _backbone_list(self.method, chosen):
            while len(done) < len(photos):
                target, start, facts = Timed(chosen), time.process_time(), {}
                if self.method in SEARCHES:
                    found, facts = self._search(target, photos)
                else:
                    found = [self._peer(target, *photos[len(done)])]
                seconds = (time.process_time() - start - target.seconds) / (self.answers * len(found))
                done += [{"distance": float(f"{each:.4g}"), "seconds": round(seconds, 3)} for each in found]
                done[0] |= facts
                yield done

    def _search(self, target, photos: list) -> tuple[list[float], dict]:
        """It spends the photos' answers as one budget, and only its confirmed examples count."""
        criterion = Threshold(target.class_name(0), 0.3) if self.replies == "threshold" else Misclassified()
        shapes = [tuple(photo.shape) for photo, _ in photos]
        task = Task(criterion=criterion, threat_model=DISTANCES[self.norm], medium=Medium(target.served), shapes=shapes)
        per_request = 1 if target.served else len(photos)
        allowance = Allowance(width=100, per_request=per_request, rounds=None, budget=self.answers * len(photos))
        given = [target.checkpoint] * (self.method == "given")
        given = _entry(target).checkpoints if self.method == "parent-given" else given
        surrogates = [load_checkpoint(each) for each in given]
        strategy = Learned(surrogates=surrogates, seed=self.seed)
        campaign = LocalCampaign(strategy, task, [photo.numpy() for photo, _ in photos], allowance)
        *_, history = campaign.run(Replier(target, self.replies))
        record = Record.restore(campaign.state)
        facts = {"backbone": record.findings().get("backbone"), "tests": len(record.tests)}
        return history.distances.tolist(), facts | ({"use": record.use} if record.backbone else {})

    def _peer(self, target, photo: torch.Tensor, label: int) -> float:
        name, *settings = self.method.split(":")
        options = {key: float(value) for key, value in (each.split("=") for each in settings)}
        torch.manual_seed(self.seed + label)
        np.random.seed(self.seed + label)
        ledger = PhotoLedger(target, photo, label, replies=self.replies, norm=self.norm, answers=self.answers)
        with suppress(BudgetSpentError):
            resolve_name(PEERS[name])(ledger, **options)
        return ledger.best
