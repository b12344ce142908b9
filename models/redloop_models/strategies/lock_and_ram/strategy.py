"""Lock and ram, after Team Loki's entry to CISPA's Trustworthy AI hackathon."""

from typing import ClassVar

import torch
from torch import Tensor

from redloop_models.solvers import bs_pgd
from redloop_models.solvers.geometry import per_image, unit
from redloop_models.strategies.history import History, Phase
from redloop_models.strategies.interface import Plan, Progress, State, Strategy, unwatched
from redloop_models.strategies.lock_and_ram.feedback import Feedback
from redloop_models.strategies.lock_and_ram.members import default_members
from redloop_models.strategies.lock_and_ram.replies import Replies
from redloop_models.strategies.lock_and_ram.transfer import fit_to_replies, pose
from redloop_models.surrogates.ensemble import Ensemble

_DIVERSITY = 0.5
_FLOOR = 0.7  # of epsilon. Surrogates are fooled far sooner than the target, so a wider search wastes the query


class LockAndRam(Strategy):
    """With no `surrogates`, it downloads its device's default ensemble. `effort` multiplies the solver's work."""

    splits: ClassVar[bool] = True

    def plan(self, history: History, state: State, slots: int, progress: Progress = unwatched) -> Plan:
        replies, pinned = Replies.of(history), history.overrides
        feedback = Feedback.restore(state, history).after(history, replies)
        phase = feedback.phase(history)
        waiting = (history.open & (phase != Phase.LOCKED)).nonzero().flatten()
        image = waiting[replies.latest[waiting].argsort()][:slots]

        state = dict(vars(feedback))
        if not feedback.dialling[image].all():
            # The heads name their members' resolution, so that a worker on another device uses the same.
            ensemble = fit_to_replies(self.surrogates, history, replies, self.device, progress)
            state["sides"] = torch.tensor([max(member.size) for member in ensemble.members])
            state |= {f"head.{n}": head.cpu().bfloat16().contiguous() for n, head in enumerate(ensemble.heads)}
        attempt = feedback.epsilon.where(pinned.epsilon.isnan(), pinned.epsilon)
        return Plan(
            image=image,
            phase=phase,
            epsilon=feedback.boundary(history, replies).fmin(pinned.epsilon).where(feedback.dialling, attempt),
            kappa=feedback.kappa.where(pinned.kappa.isnan(), pinned.kappa),
            state=state,
        )

    def craft(self, history: History, plan: Plan, part: slice, progress: Progress = unwatched) -> Tensor:
        image = plan.image[part]
        originals = history.originals[image]
        candidates = originals + unit(history.best[image] - originals) * per_image(plan.epsilon[image])
        fresh = ~plan.state["dialling"][image]
        if fresh.any():
            seed = hash((self.seed, history.rounds_spent, part.start or 0))
            candidates[fresh] = self._attack(history, plan, image[fresh], seed, progress)
        return candidates.clamp(0, 1)

    def _fitted(self, state: State) -> Ensemble:
        sides = state["sides"].tolist()
        members = self.surrogates or default_members(full=len(sides) > 1)
        return Ensemble(
            [member.on(self.device).at(side) for member, side in zip(members, sides, strict=True)],
            [state[f"head.{number}"].to(self.device, torch.float32) for number in range(len(sides))],
        )

    @torch.no_grad()
    def _attack(self, history: History, plan: Plan, image: Tensor, seed: int, progress: Progress) -> Tensor:
        ensemble, device = self._fitted(plan.state), self.device
        problem = pose(ensemble, history, Replies.of(history), image, device)
        steps, searches, restarts = (4, 3, 2) if device.type == "cpu" else (10, 4, 8)
        restarts = max(1, round(restarts * self.effort**0.5))
        epsilon = plan.epsilon[image].to(device)
        solution = bs_pgd(
            problem,
            epsilon,
            plan.kappa[image].to(device),
            floor=_FLOOR * epsilon,
            start=history.best[image].to(device) - problem.images,
            steps=max(1, round(steps * self.effort**0.5)),
            searches=searches,
            restarts=restarts,
            diversity=_DIVERSITY,
            mixed=True,
            chunk=ensemble.chunk,
            seed=seed,
            progress=progress,
        )
        return solution.candidates.cpu()
