"""Each slot goes to the direction and radius that promise to lower its image's distance most."""

from typing import ClassVar

import torch
from torch import Tensor

from redloop_models.solvers import minimum_norm
from redloop_models.strategies.history import History, Phase
from redloop_models.strategies.interface import Plan, Progress, State, Strategy, unwatched
from redloop_models.strategies.label_search.boundary import TYPICAL_DISTANCE
from redloop_models.strategies.label_search.chooser import Chooser
from redloop_models.strategies.lock_and_ram.replies import Replies
from redloop_models.strategies.lock_and_ram.transfer import fit_to_replies, pose

_GROWTH = 1.5  # of an unfooled image's reach, with each answer
_MOST_SLOTS = 3  # for one image in one round, since each is chosen blind to the others
_HINT_STEPS = 8


class LabelSearch(Strategy):
    """Reads only which class the target chose. `effort` multiplies the directions weighed for each slot."""

    splits: ClassVar[bool] = False

    def plan(self, history: History, state: State, slots: int, progress: Progress = unwatched) -> Plan:
        answers = torch.bincount(history.image, minlength=len(history.originals))
        fooled, pinned = history.best_norm.isfinite(), history.overrides
        diagonal = history.originals[0].numel() ** 0.5
        reach = history.best_norm.where(fooled, diagonal * (TYPICAL_DISTANCE * _GROWTH**answers).clamp(max=1))

        # Far images gain most from a slot, and each slot gains less than the one before.
        turn = torch.arange(_MOST_SLOTS)
        worth = history.best_norm.clamp(max=diagonal)[:, None] / (answers[:, None] + turn) / (1 + turn)
        worth[~fooled, 1:] = 1e-12
        worth = worth.where(history.open[:, None], 0).flatten()
        return Plan(
            image=worth.topk(min(slots, int((worth > 0).sum()))).indices // _MOST_SLOTS,
            phase=pinned.phase.where(pinned.phase >= 0, torch.where(fooled, Phase.REFINE, Phase.RAM)),
            epsilon=reach.fmin(pinned.epsilon),
            kappa=torch.zeros_like(reach),
            state={},
        )

    @torch.no_grad()
    def craft(self, history: History, plan: Plan, part: slice, progress: Progress = unwatched) -> Tensor:
        hints = self._hints(history, plan.image.unique(), lambda share: progress(0))
        chooser = Chooser(history, plan.image, hints, self.effort, lambda: progress(0))
        slots = range(len(plan.image))[part]
        candidates = []
        for slot in slots:
            generator = torch.Generator().manual_seed(hash((self.seed, history.rounds_spent, slot)))
            image = int(plan.image[slot])
            first = not (plan.image[:slot] == image).any()
            candidates.append(chooser.choose(image, float(plan.epsilon[image]), generator, first=first))
            progress(len(candidates) / len(slots))
        return torch.stack(candidates).clamp(0, 1)

    def _hints(self, history: History, image: Tensor, progress: Progress) -> Tensor:
        """N x C x H x W: the change that fools the surrogates, for these images; otherwise zero."""
        hints = torch.zeros_like(history.originals)
        if self.surrogates:
            replies = Replies.of(history)
            ensemble = fit_to_replies(self.surrogates, history, replies, self.device, progress)
            problem = pose(ensemble, history, replies, image, self.device)
            solution = minimum_norm(problem, steps=_HINT_STEPS, chunk=ensemble.chunk, progress=progress)
            hints[image] = (solution.candidates - problem.images).cpu()
        return hints
