"""The photo search as a strategy: which images get slots, and when the surrogates are asked again."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from redloop_models.core.history import History
from redloop_models.core.strategy import Plan, Progress, State, unwatched
from redloop_models.devices import has_bfloat16
from redloop_models.strategies.base import TorchStrategy
from redloop_models.strategies.photos.basis import Basis, unit
from redloop_models.strategies.photos.canvas import Canvas
from redloop_models.strategies.photos.classes import Vocabulary
from redloop_models.strategies.photos.committee import PhotoCommittee
from redloop_models.strategies.photos.last_resorts import donor_blend, plain_maps
from redloop_models.strategies.photos.lessons import ClassLessons
from redloop_models.strategies.photos.members import Member, default_members
from redloop_models.strategies.photos.search import ImageSearch, Proposal, Stage, example_row, first_length, leading_row
from redloop_models.strategies.photos.shares import HELD, allot, shares
from redloop_models.strategies.spending import aims

_PASSES_AN_ANSWER = 0.62  # through the committee, which sets the cost of an answer
_WITHOUT_BFLOAT16 = 0.7  # as many, since each takes longer
_SECONDS_AN_ANSWER, _MOST_PATIENCE = 0.4, 4  # about twice its cost, so that half of a wait stays free
_STAGE_PASSES = 2  # one for each member of a seat
_SHORTEST_STAGE, _LONGEST_STAGE = 4, 12  # answers
_AHEAD = 1.5  # of a change that failed: about where the next will lie
_FAMILIES = 3  # of the user's surrogates
_STUBBORN = 8  # answers with no example
_ASTRAY = 16  # answers with no better example
_LAST_CHANCES = 6  # slots left

# Columns of the state's `stages`. Passes are through the committee.
_NUMBER, _ANSWERS, _PASSES_BEFORE, _PASSES, _FOOLED, _SERVED = range(6)


def patience(history: History) -> float:
    """How many times more to compute, since the target's limits keep the campaign waiting anyway."""
    allowance = history.allowance
    return float(np.clip(allowance.seconds / allowance.width / _SECONDS_AN_ANSWER, 1, _MOST_PATIENCE))


class PhotoSearch(TorchStrategy):
    """Gradients are too large to store each round. A process that lacks them takes them again, at the best example."""

    _history: History | None = None
    _stages: dict[int, Stage]
    _studied: ClassLessons

    def plan(self, history: History, state: State, slots: int, progress: Progress = unwatched) -> Plan:
        stages = state["stages"].numpy().copy() if "stages" in state else np.zeros((len(history.open), 6), np.int64)
        share = shares(history)
        counts, turns = allot(history, share, slots, stages=stages[:, _NUMBER], served=stages[:, _SERVED])
        stages[counts > 0, _SERVED] = history.rounds_spent
        images = np.flatnonzero(counts).tolist()
        lessons = self._lessons(history, state)
        lessons.witness([image for image in images if not stages[image, _NUMBER]][:16])

        epsilon = np.where(np.isfinite(history.best_norm), history.best_norm, np.nan)
        for image in images:
            self._advance(history, image, stages[image], share[image])
            tried = history.rows["norm"][leading_row(history, image)]
            wanted = tried if tried else first_length(history) * history.diagonals[image]
            epsilon[image] = np.fmin(wanted, history.pinned_epsilon[image])
        members, notes = self._members
        return Plan(
            image=np.repeat(np.arange(len(counts)), counts),
            epsilon=epsilon,
            kappa=np.fmax(history.pinned_kappa, history.clearance),
            state={"stages": torch.from_numpy(stages), "turns": torch.from_numpy(turns), **lessons.state},
            method="photo search" + (" by labels" if history.labels_only else ""),
            surrogates=tuple(member.surrogate.name for member in members),
            notes=tuple(notes),
        )

    def craft(self, history: History, plan: Plan, part: slice, progress: Progress = unwatched) -> Iterable[np.ndarray]:
        """The work is done here, photo by photo, so that the first requests can leave meanwhile."""
        slots, proposals = range(len(plan.image))[part], dict[int, list[Proposal]]()
        for done, slot in enumerate(slots):
            progress(done / len(slots))
            image = int(plan.image[slot])
            own, turns = np.flatnonzero(plan.image == image), float(plan.state["turns"][image])
            if slot == own[0] and (blend := donor_blend(history, image, turns)) is not None:
                yield blend
                continue
            if image not in proposals:
                record, lessons = plan.state["stages"][image].numpy(), self._lessons(history, plan.state)
                proposals[image] = self._propose(history, image, record, len(own), turns, lessons)
            proposal = proposals[image][slot - own[0]]
            yield Canvas(history, image).candidate(self._stages[image].basis.change(proposal.weights), proposal.gain)

    def _propose(
        self, history: History, image: int, record: np.ndarray, count: int, turns: float, lessons: ClassLessons
    ) -> list[Proposal]:
        canvas = Canvas(history, image)
        search = ImageSearch(history, image, canvas, self._stage(history, image, canvas, record, lessons))
        return search.propose(count, turns, aims(history)[image], self._generator(history, image))

    def _advance(self, history: History, image: int, stage: np.ndarray, share: float) -> None:
        """Begin a new stage if one is due, and the image's answers have earned the computation."""
        answers, fooled = history.answers[image], example_row(history, image) >= 0
        since, spent = answers - stage[_ANSWERS], stage[_PASSES_BEFORE] + stage[_PASSES]
        effort = self.effort * patience(history)
        rate = effort * _PASSES_AN_ANSWER * (1 if has_bfloat16(self.device) else _WITHOUT_BFLOAT16)
        passes = min(int(rate * (answers + min(share + 1, 8)) - spent), math.ceil(effort * _STAGE_PASSES))
        # Near the end it cannot wait, since a longer step in an old direction soon gains nothing.
        if not stage[_NUMBER] or (not fooled and share < _LAST_CHANCES):
            passes = max(passes, 1)
        else:
            settled = fooled and stage[_FOOLED]
            lasts = min(max(_SHORTEST_STAGE, answers // 6), _LONGEST_STAGE) if settled else 2 if not fooled else 1
            if since < lasts or passes < 1 or share < 3:
                return
        stage[:_SERVED] = stage[_NUMBER] + 1, answers, spent, passes, fooled

    def _stage(self, history: History, image: int, canvas: Canvas, record: np.ndarray, lessons: ClassLessons) -> Stage:
        stage = self._stages.pop(image, None)
        if stage is None or stage.number != record[_NUMBER]:
            stage = Stage(int(record[_NUMBER]), self._basis(history, image, canvas, record, lessons, stage))
        self._stages[image] = stage
        if len(self._stages) > max(HELD, history.allowance.width):
            del self._stages[next(iter(self._stages))]
        return stage

    def _basis(
        self,
        history: History,
        image: int,
        canvas: Canvas,
        record: np.ndarray,
        lessons: ClassLessons,
        last: Stage | None,
    ) -> Basis:
        """What has been found so far, and the surrogates' gradients where that leads."""
        generator, lead = self._generator(history, image, 1), leading_row(history, image)
        before, passes = int(record[_PASSES_BEFORE]), int(record[_PASSES])
        found, length = None, first_length(history)
        if lead != history.rows_of(image)[0]:
            found, length = canvas.change_of(lead)
            length *= 1 if example_row(history, image) >= 0 else _AHEAD
            # A fit that has long found nothing has gone astray, and the search returns to its best example.
            if last is not None and lead in history.rows_of(image)[-_ASTRAY:]:
                gradient = ImageSearch(history, image, canvas, last).gradient
                # A blend with another picture lies outside the last basis.
                found = gradient if (unit(gradient) * unit(found)).sum() > 0.2 else found
        fresh = math.sqrt(passes / max(before, 1))  # the weight of the new gradients, against the old
        gathered = math.sqrt(passes * len(self._committee.seats))

        def point(total: Tensor | None) -> Tensor:
            parts = [] if found is None else [unit(found)]
            parts += [] if total is None else [total * fresh / max(gathered, float(total.norm()))]
            return canvas.near(torch.stack(parts).sum(0), length) if parts else canvas.picture

        contests = lessons.contests(image, lead, generator)
        maps = self._committee.gradients(point, contests, range(before, before + passes), generator)
        total = float(torch.stack(maps).sum(0).norm()) if maps else 0
        weights = [float(each.norm()) / max(total, 1e-9) for each in maps]
        if not total or (example_row(history, image) < 0 and history.answers[image] > _STUBBORN):
            plain = plain_maps(canvas.picture, generator)
            maps, weights = maps + plain, weights + [0.1 if total else 0.6] * len(plain)
        if found is None:
            return Basis(maps, weights)
        return Basis([*maps, found], [*(fresh * each for each in weights), 1])

    def _lessons(self, history: History, state: State) -> ClassLessons:
        """They are kept between rounds, so what crafting adds to them is stored with the next plan."""
        if self._history is not history:
            # What one set of surrogates saw is of no use to another, as after a download that failed only once.
            same = len(state.get("lesson_votes", ())) == len(self._committee.members)
            self._studied = ClassLessons(history, self._committee, self._vocabularies, state if same else {})
            self._history, self._stages = history, {}
        return self._studied

    def _generator(self, history: History, image: int, purpose: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.seed % 2**64, history.rounds_spent, image, purpose])

    @cached_property
    def _members(self) -> tuple[list[Member], list[str]]:
        if self.surrogates:
            return [Member(each, place, place % _FAMILIES) for place, each in enumerate(self.surrogates)], []
        return default_members(self.device)

    @cached_property
    def _committee(self) -> PhotoCommittee:
        return PhotoCommittee([replace(each, surrogate=each.surrogate.on(self.device)) for each in self._members[0]])

    @cached_property
    def _vocabularies(self) -> list[Vocabulary]:
        return [Vocabulary(member.surrogate) for member in self._committee.members]
