"""Attacks a known backbone under the target's head, and decides whether the replies bear that model out."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from redloop_models.backbones.candidates import Candidates
from redloop_models.backbones.framed import FramedNetwork
from redloop_models.backbones.head import LearntHead
from redloop_models.backbones.record import Record
from redloop_models.core.history import History
from redloop_models.core.strategy import Plan, Progress, State
from redloop_models.strategies.allocation import Demand, Schedule
from redloop_models.strategies.base import TorchStrategy
from redloop_models.strategies.line_search import best_rows
from redloop_models.strategies.query_attack import TargetModel, places
from redloop_models.strategies.target_models.backbone_head.search import FIRST_LENGTH, Margin, Ray, RaySearch
from redloop_models.strategies.transfer.class_mapping import ClassMapping
from redloop_models.strategies.transfer.members import Member

_STEPS = 2  # gradients an answer
_HELD = 128  # images whose ray is kept in memory
_TRIAL_IMAGES, _TRIAL_TURNS, _TRIAL_ROWS = 4, 5, 8
_CLEARLY_BETTER = 3.0  # in log likelihood
_MOST_UNEXPLAINED = 6.0  # tuning a backbone leaves up to about 3, and another network over 15
_HOPELESS = 0.03  # a length that a known backbone does not need
_EXPLORATION = 0.7  # noise in the head, over its length, for an image's further slots in a round


class BackboneHead(TargetModel):
    method = "backbone search"

    def __init__(self, history: History, settings: TorchStrategy, candidates: Candidates, record: Record) -> None:
        super().__init__(history, settings)
        assert record.backbone is not None
        self._networks = candidates.networks(record.backbone)
        surrogate = candidates.network(record)
        self._head = LearntHead(history, FramedNetwork(surrogate, record.framing))
        self._own_classes = ClassMapping(history, [Member(surrogate, 0, 0)], {}) if record.use == "own head" else None
        self._rays: dict[int, tuple[Ray, int]] = {}  # each with the number of the image's rows when it was sent
        self._fitted_at = -1

    def demand(self, state: State) -> Demand:
        return Demand(most=1, patience=12, last_resort=1)

    def fit(self, plan: Plan, schedule: Schedule, progress: Progress) -> Plan:
        history = self.history
        epsilon = np.where(np.isfinite(history.best_norm), history.best_norm, FIRST_LENGTH * history.diagonals)
        return replace(
            plan,
            epsilon=np.where(np.isfinite(schedule.radius), schedule.radius, epsilon),
            surrogates=(self._head.network.surrogate.name,),
        )

    def propose(self, plan: Plan, schedule: Schedule, part: slice, progress: Progress) -> Iterator[np.ndarray]:
        history, images, searches = self.history, plan.image[part].tolist(), dict[int, tuple[RaySearch, Ray]]()
        if self._own_classes is None and self._fitted_at != len(history):
            self._head.fit(np.flatnonzero(schedule.slots).tolist(), progress=progress)
            self._fitted_at = len(history)
        for done, (image, place) in enumerate(zip(images, places(plan)[part], strict=True)):
            progress(done / len(images))
            if image not in searches:
                searches = {image: self._advance(image, schedule)}
            search, ray = searches[image]
            if place and (schedule.turns_left[image] < 2.5 or self._own_classes or place % 3 == 1):
                ray = Ray(ray.direction, ray.length * 1.04 ** ((place + 1) // 2 * (-1) ** place))
            elif place:
                generator = self.settings.generator(history, image * len(plan.image) + int(place))
                noise = torch.randn(width := self._head.network.surrogate.head.in_features, generator=generator)
                ray = search.step(ray, head_noise=noise * _EXPLORATION / width**0.5)
            yield search.change(ray)

    def end_trial(self, record: Record, progress: Progress) -> None:
        """Once a few images have had some turns, choose the checkpoint and the framing that explain them best."""
        history, rows = self.history, np.arange(record.rows_seen, len(self.history))
        rows = rows[history.rows["trusted"][rows] & ~history.rows["probe"][rows]]
        answers = history.rows[rows]
        turns = np.bincount(np.unique(answers[["image", "round"]])["image"], minlength=len(history.open))
        images = [image for image in np.argsort(-turns, kind="stable")[:_TRIAL_IMAGES].tolist() if history.open[image]]
        if not images or np.median(turns[images]) < _TRIAL_TURNS:
            return
        if history.labels_only:
            hopeless = self._is_hopeless(images)
            if not hopeless or np.median(turns[images]) > _TRIAL_TURNS:
                record.use = "gradients" if hopeless else "learnt head"
            return
        chosen = [row for image in images for row in rows[answers["image"] == image][-_TRIAL_ROWS:].tolist()]
        chosen += [int(history.rows_of(image)[0]) for image in np.flatnonzero(history.answered)[:_TRIAL_ROWS]]
        best = self._head.fit(images, chosen, progress) + _CLEARLY_BETTER

        def consider(network: FramedNetwork) -> None:
            nonlocal best
            if (likelihood := (head := LearntHead(history, network)).fit(images, chosen, progress)) > best:
                best, self._head = likelihood, head

        first = self._head.network
        for surrogate in self._networks.values():
            if surrogate is not first.surrogate:
                consider(replace(first, surrogate=surrogate))
        if first.framing and any(history.task.shapes[image][1:] != first.size for image in images):
            for framing in first.framing.neighbours():
                consider(replace(self._head.network, framing=framing))
        kept = self._head.network
        record.checkpoint = next(place for place, each in self._networks.items() if each is kept.surrogate)
        record.framing, self._fitted_at = kept.framing, -1
        # That nothing is fooled yet says little: the radius may be tight, or the backbone tuned.
        record.use = "gradients" if self._head.unexplained > _MOST_UNEXPLAINED else "learnt head"

    def _is_hopeless(self, images: list[int] | np.ndarray) -> bool:
        return bool(np.median((self.history.best_norm / self.history.diagonals)[images]) > _HOPELESS)

    def _advance(self, image: int, schedule: Schedule) -> tuple[RaySearch, Ray]:
        history, rows = self.history, self.history.rows_of(image)
        ray, sent_at = self._rays.pop(image, (None, 0))
        if ray is None:  # as in a new process
            row = int(best_rows(history, image)) if best_rows(history, image) >= 0 else int(rows[-1])
        else:
            row = int(rows[min(sent_at, len(rows) - 1)])
        search = RaySearch(history, image, self._head.network, self._margin(image, row), schedule.radius[image])
        steps = max(round(_STEPS * self.settings.effort * (1 + (schedule.slots[image] > 3))), 1)
        ray = search.advance(ray or search.ray_of(row), row, steps, schedule.turns_left[image])
        self._rays[image] = ray, len(rows)
        if len(self._rays) > max(_HELD, history.allowance.width):
            del self._rays[next(iter(self._rays))]
        return search, ray

    def _margin(self, image: int, row: int) -> Margin:
        history, head = self.history, self._head
        of_features: Callable[[Tensor], Tensor]
        if self._own_classes is None:
            of_features = head.weights(image, row).dot
        else:
            self._own_classes.verify([image])
            (loss,) = self._own_classes.losses(image, row, np.random.default_rng(0))
            layer = head.network.surrogate.head

            def of_features(features: Tensor) -> Tensor:
                return loss(layer(features.to(layer.weight.device)).cpu(), temperature=1)

        clean, latest = head.margins(image, row, [int(history.rows_of(image)[0]), row])[0].tolist()
        return Margin(of_features, clean, latest, head.features_of(row))
