"""Attacks an embedding whose backbone is known. There is no head to learn: the loss is the features' own distance."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from redloop_models.backbones.framed import FramedNetwork
from redloop_models.backbones.framing import CROPS, Framing
from redloop_models.backbones.head import LearntHead
from redloop_models.backbones.record import Record
from redloop_models.core.strategy import Plan, Progress
from redloop_models.core.target_types.embedding import Dissimilar
from redloop_models.strategies.allocation import Schedule
from redloop_models.strategies.target_models.backbone_head.model import BackboneHead
from redloop_models.strategies.target_models.backbone_head.search import Margin

_ALIKE = 0.5  # the least cosine between the target's embedding and features that are the same thing
_NUDGE = 1e-3  # gives the distance a gradient at the clean picture
_TRIAL_ANSWERS = 8


class BackboneEmbedding(BackboneHead):
    """The features stand for the embedding. If a projection follows them, the replies set the change's length."""

    _part: slice | None = None

    def propose(self, plan: Plan, schedule: Schedule, part: slice, progress: Progress) -> Iterator[np.ndarray]:
        self._fitted_at = len(self.history)
        return super().propose(plan, schedule, part, progress)

    def end_trial(self, record: Record, progress: Progress) -> None:
        """Where the target gives the features themselves, one clean picture shows its checkpoint and its framing."""
        history, first = self.history, self._head.network
        if self._agreement(first)[0] < _ALIKE:
            if np.median(history.answers[history.open]) >= _TRIAL_ANSWERS:
                # Inside a tight radius even the right backbone may fool nothing.
                is_right = record.certain or not self._is_hopeless(history.open)
                record.use = "learnt head" if is_right else "gradients"
            return
        tried: dict[tuple[int, Framing | None], float] = {}

        def agreement(choice: tuple[int, Framing | None]) -> float:
            if choice not in tried:
                progress(0)
                tried[choice] = self._agreement(FramedNetwork(self._networks[choice[0]], choice[1]))[0]
            return tried[choice]

        place = max(self._networks, key=lambda place: agreement((place, first.framing)))
        framings = [Framing(*each) for each in product(CROPS[:-1], (False, True))] if record.guessed else []
        framing = max([first.framing, *framings], key=lambda each: agreement((place, each)))
        for _ in range(2):
            framing = max(
                [framing, *(framing.neighbours() if framing else ())], key=lambda each: agreement((place, each))
            )
        record.checkpoint, record.framing, record.use = place, framing, "learnt head"
        self._head = LearntHead(history, replace(first, surrogate=self._networks[place], framing=framing))

    def _agreement(self, network: FramedNetwork) -> tuple[float, slice]:
        """Return the kind of feature that is nearest to the target's embedding of a clean picture, and its cosine."""
        history = self.history
        image = max(
            np.flatnonzero(history.answered)[:64].tolist(), key=lambda each: np.ptp(history.task.shapes[each][1:])
        )
        row, widths = int(history.rows_of(image)[0]), network.surrogate.widths
        embedding = torch.tensor(history.details(row))
        parts = [slice(end - width, end) for width, end in zip(widths, np.cumsum(widths).tolist(), strict=True)]
        if len(embedding) not in widths:
            return 0, parts[0]
        features = network.features(network.reduced(history.candidate(row)))
        cosines = [
            float(normalize(features[part], dim=0) @ embedding) if width == len(embedding) else 0
            for part, width in zip(parts, widths, strict=True)
        ]
        return max(cosines), parts[int(np.argmax(cosines)) if max(cosines) >= _ALIKE else 0]

    def _margin(self, image: int, row: int) -> Margin:
        history, criterion, clean = self.history, self.history.task.criterion, int(self.history.rows_of(image)[0])
        assert isinstance(criterion, Dissimilar)
        part = self._part = self._part or self._agreement(self._head.network)[1]
        origin = normalize(self._head.features_of(clean)[part], dim=0)
        origin += _NUDGE * normalize(torch.randn(len(origin), generator=torch.Generator().manual_seed(image)), dim=0)

        def of_features(features: Tensor) -> Tensor:
            return (normalize(features[part], dim=0) - origin).norm() / criterion.chord

        margins = history.rows["margin"]
        return Margin(of_features, float(margins[clean]), float(margins[row]), self._head.features_of(row))
