"""Each slot goes to the direction and radius that promise to lower its image's distance most."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from redloop_models.core.history import History
from redloop_models.core.strategy import Plan, Progress, State, unwatched
from redloop_models.solvers import minimum_norm
from redloop_models.strategies import spending
from redloop_models.strategies.base import TorchStrategy
from redloop_models.strategies.label_search.boundary import TYPICAL_DISTANCE
from redloop_models.strategies.label_search.chooser import Chooser
from redloop_models.strategies.label_search.scene import Scene
from redloop_models.strategies.lock_and_ram.members import at_resolution
from redloop_models.strategies.lock_and_ram.transfer import fit_to_replies, pose

_GROWTH = 1.5  # of an unfooled image's reach, with each answer
_MOST_SLOTS = 3  # for one image in one round, since each is chosen blind to the others
_HINT_STEPS = 8


class LabelSearch(TorchStrategy):
    """Reads only which class the target chose, for images of one shape. `effort` multiplies the directions weighed."""

    def plan(self, history: History, state: State, slots: int, progress: Progress = unwatched) -> Plan:
        slots, images = spending.round_size(history, slots), np.flatnonzero(spending.deserving(history))
        fooled, aim = np.isfinite(history.best_norm), spending.aims(history)
        growing = history.diagonals * (TYPICAL_DISTANCE * _GROWTH ** history.answers.clip(max=20)).clip(max=1)
        reach = np.where(np.isfinite(aim) & (aim > 0), aim, np.where(fooled, history.best_norm, growing))

        # Far images gain most from a slot, and each slot gains less than the one before.
        turn = np.arange(_MOST_SLOTS if history.allowance.rounds is None else max(_MOST_SLOTS, slots // len(fooled)))
        norms = np.minimum(history.best_norm, history.diagonals)[images, None]
        worth = norms / (history.answers[images, None] + turn) / (1 + turn)
        worth[~fooled[images], 1:] *= 1e-9
        return Plan(
            image=images[np.argsort(-worth.ravel(), kind="stable")[:slots] // len(turn)],
            epsilon=np.fmin(reach, history.pinned_epsilon),
            kappa=np.zeros_like(reach),
            state={"turns_left": torch.tensor(spending.turns_left(history, slots))},
            locked=history.open & ~spending.improvable(history),
            method="label search",
            surrogates=tuple(each.name for each in self.surrogates),
        )

    @torch.no_grad()
    def craft(self, history: History, plan: Plan, part: slice, progress: Progress = unwatched) -> Iterator[np.ndarray]:
        planned = np.unique(plan.image)
        scene = Scene.of(history, planned, self.generator(history, -1))
        hints = self._hints(history, scene, planned, lambda share: progress(0))
        chooser = Chooser(history, scene, hints, self.effort, float(plan.state["turns_left"]), lambda: progress(0))
        slots = range(len(plan.image))[part]
        for done, slot in enumerate(slots):
            progress(done / len(slots))
            image = int(plan.image[slot])
            first, generator = image not in plan.image[:slot], self.generator(history, slot)
            change = chooser.choose(image, float(plan.epsilon[image]), generator, first=first)
            yield history.original(image) + change

    def _hints(self, history: History, scene: Scene, images: np.ndarray, progress: Progress) -> Tensor:
        """For the scene's images: the change that fools the surrogates, or zero for those that have no slot."""
        hints = torch.zeros_like(scene.originals)
        if self.surrogates:
            members = at_resolution(self.on_device(self.surrogates), max(hints.shape[2:]), self.device, default=False)
            ensemble = fit_to_replies(members, history, progress)
            problem = pose(ensemble, history, images, self.device)
            solution = minimum_norm(problem, steps=_HINT_STEPS, chunk=ensemble.chunk, progress=progress)
            hints[scene.places(images)] = (solution.candidates - problem.images).cpu()
        return hints
