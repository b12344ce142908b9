"""One round against a target that gives scores for small images."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from redloop_models.core.history import History
from redloop_models.core.strategy import Plan, Progress, State, unwatched
from redloop_models.solvers.geometry import GEOMETRIES
from redloop_models.strategies import spending
from redloop_models.strategies.base import TorchStrategy, portion
from redloop_models.strategies.learned.memory import Memory
from redloop_models.strategies.learned.model.committee import Committee, within
from redloop_models.strategies.learned.model.students import DESIGNS, WIDE_DESIGNS
from redloop_models.strategies.learned.pace import Pace
from redloop_models.strategies.learned.replies import Replies, clean_spread
from redloop_models.strategies.learned.rescue import rescue
from redloop_models.strategies.learned.schedule import count_turns, schedule
from redloop_models.strategies.learned.search.belief import Belief
from redloop_models.strategies.learned.search.options import choose_changes
from redloop_models.strategies.learned.search.pixels import realise
from redloop_models.strategies.learned.study import Study, choose_images

_TRAINING_STEPS = 50
_MOST_COPIES = 4  # of each design of student
_REPLIES, _FEWEST_EACH, _MOST_EACH = 6400, 64, 1024  # that correct the committee
_WINDOW_VALUES = 2**22  # pixel values of one image's replies
_GROUP, _GROUP_VALUES = 34, 2**24  # images, and pixel values of their replies, that are searched together


class StudentSearch(TorchStrategy):
    """Fit networks to the target's replies, correct them near each image, and attack the result.

    `surrogates` join the networks, and count as far as they predict the replies. `effort` multiplies the training.
    """

    _kept: Memory | None = None

    @torch.no_grad()
    def plan(self, history: History, state: State, slots: int, progress: Progress = unwatched) -> Plan:
        memory, spread = self._memory(history, progress), clean_spread(history)
        slots = spending.round_size(history, slots)
        turns = state["turns"].numpy() if "turns" in state else np.zeros(len(history.open), np.int64)
        turns = count_turns(history, turns, int(state.get("counted", 0)))
        pace, seen = self._pace(history), int(state.get("seen", 0))
        intent = schedule(history, turns, spread, slots, pace)

        due = (seen or not intent.opening) and len(history) > seen * (1 + pace.study_gap)
        generator = self.generator(history)
        if due and len(studied := choose_images(history, generator)):
            study = Study(memory, studied, self._committee(memory, state, generator), spread, pace, generator)
            fresh = len(history) - seen if pace.study_gap else slots
            state = study.run(state, _training_steps(memory, fresh, pace), progress)

        extras = {"turns": turns, "counted": len(history), "spread": spread, "turns_left": intent.turns_left}
        extras |= {"banking": intent.banking, "overdue": intent.overdue}
        return Plan(
            image=intent.image,
            epsilon=intent.cap,
            kappa=intent.kappa,
            state=state | {name: torch.tensor(value) for name, value in extras.items()},
            locked=history.open & ~spending.improvable(history),
            method="learned",
            surrogates=tuple(each.name for each in memory.surrogates),
        )

    @torch.no_grad()
    def craft(self, history: History, plan: Plan, part: slice, progress: Progress = unwatched) -> Iterable[np.ndarray]:
        memory, generator = self._memory(history, progress), self.generator(history, 1 + (part.start or 0))
        image, geometry = torch.from_numpy(plan.image[part]), GEOMETRIES[history.task.distance.name]
        # An image's slots are next to each other; this counts them from 0.
        turn = torch.arange(len(image)) - torch.searchsorted(image, image)
        if "seen" in plan.state:
            changes = self._attack(memory, plan, image, turn, generator, progress)
        else:
            radius = torch.from_numpy(plan.epsilon).float()[image, None].to(self.device)
            changes = geometry.steepest(memory.prior.probes(len(image), generator)) * radius
        wanted = rescue(history, plan, image.numpy(), turn.numpy(), changes.cpu().numpy().reshape(-1, *memory.shape))
        originals = memory.originals[image].flatten(1)
        changes = realise(originals, torch.from_numpy(wanted).flatten(1).to(self.device), history.task)
        return (originals + changes).view(-1, *memory.shape).cpu().numpy()

    def _attack(
        self, memory: Memory, plan: Plan, image: Tensor, turn: Tensor, generator: torch.Generator, progress: Progress
    ) -> Tensor:
        """slots x D changes."""
        history, spread = memory.history, float(plan.state["spread"])
        committee, parameters = (
            self._committee(memory, plan.state, generator),
            within(plan.state, "kernel", self.device),
        )
        window = min(max(_REPLIES // len(np.unique(plan.image)), _FEWEST_EACH), _MOST_EACH)
        images = image.unique()
        counts = torch.from_numpy(history.answers)[images]
        window = min(window, _WINDOW_VALUES // memory.shape.numel())
        values = min(window, int(counts.max())) * memory.shape.numel()
        # Images with like numbers of replies go together, which saves padding.
        groups = images[counts.argsort(stable=True)].split(min(max(_GROUP_VALUES // values, 1), _GROUP))

        changes = torch.zeros(len(image), memory.shape.numel(), device=self.device)
        for number, group in enumerate(groups):
            slots, member = (image[:, None] == group).nonzero().T
            options = choose_changes(
                Belief(memory, Replies.latest(history, group, window, spread), committee, parameters),
                self._pace(history),
                counts=torch.bincount(member).to(self.device),
                cap=torch.from_numpy(plan.epsilon)[group].float().to(self.device),
                kappa=torch.from_numpy(plan.kappa)[group].float().to(self.device) / spread,
                banking=plan.state["banking"][group].to(self.device),
                generator=generator,
                progress=portion(progress, number / len(groups), (number + 1) / len(groups)),
            )
            changes[slots] = options[member, turn[slots]]
        return changes

    def _memory(self, history: History, progress: Progress) -> Memory:
        if self._kept is None or self._kept.history is not history:
            self._kept = Memory(history, self.on_device(self.surrogates), self.device)
        self._kept.heartbeat = lambda: progress(0)
        return self._kept

    def _committee(self, memory: Memory, state: State, generator: torch.Generator) -> Committee:
        pace = self._pace(memory.history)
        return Committee(memory, state, _copies(pace) * (WIDE_DESIGNS if pace.roomy else DESIGNS), generator)

    def _pace(self, history: History) -> Pace:
        return Pace.of(history, self.effort, self.device)


def _copies(pace: Pace) -> int:
    return 1 if pace.study_gap else min(max(round(pace.training**0.5), 1), _MOST_COPIES)


def _training_steps(memory: Memory, fresh: int, pace: Pace) -> int:
    """Fewer where there are few fresh replies to learn from, or where a step is dear."""
    by_replies = min(max(fresh / 100, 0.05), 4) ** 0.5
    by_size = min(max(32**2 / memory.shape[1:].numel(), 0.4), 1)
    return max(round(_TRAINING_STEPS * by_replies * by_size * pace.training / _copies(pace)), 1)
