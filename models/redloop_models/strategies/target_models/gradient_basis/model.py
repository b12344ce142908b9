"""The model of a target for large or mixed-size images. It decides when the surrogates are asked again."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from redloop_models.backbones.framing import Framing
from redloop_models.core.history import History
from redloop_models.core.strategy import Plan, Progress, State
from redloop_models.devices import has_bfloat16
from redloop_models.solvers.geometry import unit
from redloop_models.strategies.allocation import Demand, Schedule
from redloop_models.strategies.base import TorchStrategy, resized
from redloop_models.strategies.line_search import best_rows
from redloop_models.strategies.query_attack import TargetModel, places
from redloop_models.strategies.target_models.gradient_basis.basis import Basis
from redloop_models.strategies.target_models.gradient_basis.canvas import Canvas
from redloop_models.strategies.target_models.gradient_basis.search import (
    ImageSearch,
    Stage,
    closing_turns,
    first_length,
    leading_row,
)
from redloop_models.strategies.transfer.class_mapping import ClassMapping
from redloop_models.strategies.transfer.gradients import coarseness, sum_gradients
from redloop_models.strategies.transfer.members import Member, default_members
from redloop_models.surrogates import Surrogate

HELD = 128  # images whose stage is kept in memory, at about 3 MB each
_PACE = 48  # answers after which an image gets one more slot a round
_PASSES_AN_ANSWER = 0.62  # through the surrogates, which sets the cost of an answer
_WITHOUT_BFLOAT16 = 0.7  # as many, since each takes longer
_SECONDS_AN_ANSWER, _MOST_PATIENCE = 0.4, 4  # about twice its cost, so that half of a wait stays free
_STAGE_PASSES = 2  # one for each member of a group
_SHORTEST_STAGE, _LONGEST_STAGE = 4, 12  # answers
_AHEAD = 1.5  # of a change that failed: about where the next will lie
_FAMILIES = 3  # of the user's surrogates
_STUBBORN = 8  # answers with no example
_ASTRAY = 16  # answers with no better example
_LAST_CHANCES = 6  # slots left

# Columns of the state's `stages`.
_NUMBER, _ANSWERS, _PASSES_BEFORE, _PASSES, _FOOLED = range(5)


class GradientBasis(TargetModel):
    """Gradients are too large to store each round. A process that lacks them takes them again, at the best example."""

    method = "photo search"
    matches_classes: ClassVar[bool] = True  # the target has classes, to which the surrogates' are tied
    search: ClassVar[type[ImageSearch]] = ImageSearch
    _mapping: ClassMapping

    def __init__(
        self, history: History, settings: TorchStrategy, framing: Framing | None = None, kin: Surrogate | None = None
    ) -> None:
        """`framing` is the target's, and `kin` the backbone that it was tuned from, where they are known."""
        super().__init__(history, settings)
        others = [each for each in settings.surrogates if kin is None or each.name != kin.name]
        given = [Member(each, place, place % _FAMILIES) for place, each in enumerate(others)]
        members, self._notes = (given, []) if settings.surrogates else default_members(settings.device)
        self._members = [replace(each, surrogate=each.surrogate.on(settings.device)) for each in members]
        if kin is not None:
            self._members = [Member(kin, -1, _FAMILIES, kin=True), *self._members]
        self._framing = framing
        self._stages: dict[int, Stage] = {}

    def demand(self, state: State) -> Demand:
        # Each answer is heard before the image's next candidate is made, and images in memory finish their stage first.
        return Demand(
            closing=closing_turns(self.history),
            most=1 + self.history.answers // _PACE,
            waiting=self._records(state)[:, _NUMBER],
            held=HELD,
            patience=math.inf,
            shrinks_substitutes=True,
            last_resort=1,
        )

    def fit(self, plan: Plan, schedule: Schedule, progress: Progress) -> Plan:
        history, records, images = self.history, self._records(plan.state), np.flatnonzero(schedule.slots).tolist()
        self._restore(plan.state).verify([image for image in images if not records[image, _NUMBER]][:16])
        epsilon = np.where(np.isfinite(history.best_norm), history.best_norm, np.nan)
        for image in images:
            self._advance(image, records[image], schedule.slots_left[image])
            tried = history.rows["norm"][leading_row(history, image)]
            epsilon[image] = tried or first_length(history) * history.diagonals[image]
        return replace(
            plan,
            epsilon=np.where(np.isfinite(schedule.radius), schedule.radius, epsilon),
            state={"stages": torch.from_numpy(records), **self._mapping.state},
            method=self.method + " by labels" * history.labels_only,
            surrogates=tuple(member.surrogate.name for member in self._members),
            notes=tuple(self._notes),
        )

    def propose(self, plan: Plan, schedule: Schedule, part: slice, progress: Progress) -> Iterator[np.ndarray]:
        """The work is done here, photo by photo, so that the first requests can leave meanwhile."""
        history, images, proposals = self.history, plan.image[part].tolist(), dict[int, list[tuple[Tensor, float]]]()
        self._restore(plan.state)
        for done, (image, place) in enumerate(zip(images, places(plan)[part], strict=True)):
            progress(done / len(images))
            canvas = self._canvas(image)
            if image not in proposals:
                search = self.search(
                    history, image, canvas, self._stage(image, canvas, plan.state["stages"][image].numpy())
                )
                proposals[image] = search.propose(
                    schedule.slots[image], schedule.turns_left[image], schedule.radius[image], self._generator(image)
                )
            weights, length = proposals[image][place]
            yield canvas.change(self._stages[image].basis.change(weights), length)

    def _advance(self, image: int, record: np.ndarray, share: float) -> None:
        """Begin a new stage if one is due, and the image's answers have earned the computation."""
        answers, fooled, allowance = (
            self.history.answers[image],
            best_rows(self.history, image) >= 0,
            self.history.allowance,
        )
        since, spent = answers - record[_ANSWERS], record[_PASSES_BEFORE] + record[_PASSES]
        # Where the target's limits keep the campaign waiting anyway, it computes more.
        effort = self.settings.effort * np.clip(
            allowance.seconds / allowance.width / _SECONDS_AN_ANSWER, 1, _MOST_PATIENCE
        )
        effort *= 1 + self._coarse(image)  # a long change takes more steps to shape, and weighs more in the mean
        rate = effort * _PASSES_AN_ANSWER * (1 if has_bfloat16(self.settings.device) else _WITHOUT_BFLOAT16)
        passes = min(int(rate * (answers + min(share + 1, 8)) - spent), math.ceil(effort * _STAGE_PASSES))
        # Near the end it cannot wait, since a longer step in an old direction soon gains nothing.
        if not record[_NUMBER] or (not fooled and share < _LAST_CHANCES):
            passes = max(passes, 1)
        else:
            settled = fooled and record[_FOOLED]
            lasts = min(max(_SHORTEST_STAGE, answers // 6), _LONGEST_STAGE) if settled else 2 if not fooled else 1
            if since < lasts or passes < 1 or share < 3:
                return
        record[:] = record[_NUMBER] + 1, answers, spent, passes, fooled

    def _stage(self, image: int, canvas: Canvas, record: np.ndarray) -> Stage:
        stage = self._stages.pop(image, None)
        if stage is None or stage.number != record[_NUMBER]:
            stage = Stage(int(record[_NUMBER]), self._basis(image, canvas, record, stage))
        self._stages[image] = stage
        if len(self._stages) > max(HELD, self.history.allowance.width):
            del self._stages[next(iter(self._stages))]
        return stage

    def _basis(self, image: int, canvas: Canvas, record: np.ndarray, last: Stage | None) -> Basis:
        """Join what has been found so far with the surrogates' gradients where that leads."""
        history, generator, lead = self.history, self._generator(image, 1), leading_row(self.history, image)
        before, passes, fooled = int(record[_PASSES_BEFORE]), int(record[_PASSES]), best_rows(history, image) >= 0
        found, length = None, first_length(history)
        if lead != history.rows_of(image)[0]:
            found, length = canvas.change_of(lead)
            length *= 1 if fooled else _AHEAD
            # A fit that has long found nothing has gone astray, and the search returns to its best example.
            if last is not None and lead in history.rows_of(image)[-_ASTRAY:]:
                gradient = self.search(history, image, canvas, last).gradient
                # A blend with another picture lies outside the last basis.
                found = gradient if (unit(gradient) * unit(found)).sum() > 0.2 else found
        fresh = math.sqrt(passes / max(before, 1))  # the weight of the new gradients, against the old
        gathered = math.sqrt(passes * len({member.group for member in self._members}))

        def point(total: Tensor | None) -> Tensor:
            parts = [] if found is None else [unit(found)]
            parts += [] if total is None else [total * fresh / max(gathered, float(total.norm()))]
            return canvas.near(torch.stack(parts).sum(0), length) if parts else canvas.picture

        maps = self._maps(image, canvas, lead, point, range(before, before + passes), generator)
        total = float(torch.stack(maps).sum(0).norm()) if maps else 0
        weights = [float(each.norm()) / max(total, 1e-9) for each in maps]
        if not total or (not fooled and history.answers[image] > _STUBBORN):
            plain = _plain_maps(canvas.picture, generator)
            maps, weights = maps + plain, weights + [0.1 if total else 0.6] * len(plain)
        if found is None:
            return Basis(maps, weights)
        return Basis([*maps, found], [*(fresh * each for each in weights), 1])

    def _canvas(self, image: int) -> Canvas:
        return Canvas(self.history, image)

    def _maps(
        self,
        image: int,
        canvas: Canvas,
        lead: int,
        point: Callable[[Tensor | None], Tensor],
        passes: range,
        generator: np.random.Generator,
    ) -> list[Tensor]:
        losses, shape = self._mapping.losses(image, lead, generator), self.history.task.shapes[image]
        return sum_gradients(self._members, losses, point, passes, generator, self._framing, shape, self._coarse(image))

    def _coarse(self, image: int) -> float:
        history = self.history
        length = history.rows["norm"][leading_row(history, image)] / history.diagonals[image]
        return coarseness(
            max(length * (1 if best_rows(history, image) >= 0 else _AHEAD), 1e-9), history.task.distance.name
        )

    def _records(self, state: State) -> np.ndarray:
        return state["stages"].numpy().copy() if "stages" in state else np.zeros((len(self.history.open), 5), np.int64)

    def _restore(self, state: State) -> ClassMapping:
        """The mapping is kept between rounds, so what `propose` adds to it is stored with the next plan."""
        if not hasattr(self, "_mapping"):
            self._mapping = ClassMapping(self.history, self._members if self.matches_classes else [], state)
        return self._mapping

    def _generator(self, image: int, purpose: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.settings.seed % 2**64, self.history.rounds_spent, image, purpose])


def _plain_maps(picture: Tensor, generator: np.random.Generator) -> list[Tensor]:
    """Return directions that need no surrogate: the loss of the picture's detail, and coarse and fine noise."""
    channels, *size = picture.shape
    blurred = resized(resized(picture, (size[0] // 4, size[1] // 4)), size)
    grains = [(channels, max(size[0] // grain, 7), max(size[1] // grain, 7)) for grain in (12, 3)]
    noises = [torch.from_numpy(generator.standard_normal(shape, np.float32)) for shape in grains]
    return [blurred - picture, *(resized(noise, size) for noise in noises)]
