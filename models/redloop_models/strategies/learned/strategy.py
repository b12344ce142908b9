"""One round of the learned strategy."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from redloop_models.devices import choose_device
from redloop_models.strategies.history import History, Phase
from redloop_models.strategies.interface import Plan, Progress, State, unwatched
from redloop_models.strategies.learned.kernels import precision, weigh_kernels
from redloop_models.strategies.learned.replies import Replies
from redloop_models.strategies.learned.spectrum import Spectrum
from redloop_models.strategies.learned.students import DESIGNS, Weights
from redloop_models.strategies.learned.training import train
from redloop_models.surrogates import Surrogate


class Learned:
    """Fit networks to the target's replies, correct them near each image, and attack the result."""

    splits: ClassVar[bool] = False

    def __init__(
        self,
        *,
        surrogates: Sequence[Surrogate] = (),
        effort: float = 1.0,
        seed: int = 0,
        device: torch.device | str | None = None,
    ) -> None:
        self.surrogates, self.effort, self.seed, self.device = surrogates, effort, seed, choose_device(device)

    def plan(self, history: History, state: State, slots: int, progress: Progress = unwatched) -> Plan:
        generator = torch.Generator().manual_seed(self.seed * 100_003 + history.rounds_spent)
        replies = Replies.of(history)
        if replies.counts.max() > 2:
            steps = round(self.effort * (60 if state else 150))
            state = state or DESIGNS["smooth"].initial(history.originals.shape[1], history.logits.shape[1], generator)
            state = train(lambda w, x: self._student(history, w, x), state, history, replies, steps, generator)
        images = history.open.nonzero().flatten()
        images = images[replies.counts[images].argsort(stable=True)].repeat(slots)[:slots]
        fooled = history.best_norm.isfinite()
        radius = 0.02 * history.originals[0].numel() ** 0.5 * 1.5 ** (replies.counts - 3).clamp(0, 8)
        epsilon = history.overrides.epsilon.where(
            history.overrides.epsilon > 0, history.best_norm.where(fooled, radius)
        )
        kappa = torch.where(fooled, 0.005, 0.1 * replies.counts)
        return Plan(
            image=images, phase=torch.where(fooled, Phase.REFINE, Phase.RAM), epsilon=epsilon, kappa=kappa, state=state
        )

    def craft(self, history: History, plan: Plan, part: slice, progress: Progress = unwatched) -> Tensor:
        generator = torch.Generator().manual_seed(self.seed * 100_003 + history.rounds_spent)
        images = plan.image[part]
        originals, radius = history.originals[images], plan.epsilon[images].view(-1, 1, 1, 1)
        spectrum = Spectrum(history.originals, torch.device("cpu"))
        noise = torch.randn(originals.shape, generator=generator)
        if not plan.state:
            gains = torch.rand(len(images), len(spectrum.sizes), generator=generator) ** 6 / spectrum.sizes.sqrt()
            return originals + radius * _unit(spectrum.filter(noise, gains))

        replies = Replies.of(history)
        rows, valid = replies.latest(images, 96)
        changes = history.candidates[rows] - originals[:, None]
        predicted = torch.stack([self._student(history, plan.state, history.candidates[row]) for row in rows.T], 1)
        local, offset = replies.misfit(predicted, rows, valid.float())
        reach = changes.flatten(2).norm(dim=2)
        noisy = torch.diag_embed(reach.square() * (1 + (reach / radius.view(-1, 1)).square()))
        parts = torch.cat([spectrum.grams(changes), noisy[:, None]], 1)
        weights = weigh_kernels(parts, local, valid)
        slope = torch.einsum("ntk,ntchw->nkchw", precision(parts, weights, valid) @ local, changes)
        slope = spectrum.filter(slope, weights[:-1]).flatten(2)
        offset = offset[:, 0] + (local - changes.flatten(2) @ slope.mT)[:, 0]

        classes = (history.labels if history.goals is None else history.goals)[images, None]
        change = history.best[images] - originals
        for step in range(14):
            change.requires_grad_()
            logits = self._student(history, plan.state, originals + change) + offset
            logits = logits + (slope @ change.flatten(1)[..., None])[..., 0]
            margin = logits.scatter(1, classes, -torch.inf).amax(1) - logits.gather(1, classes)[:, 0]
            margin = margin if history.goals is None else -margin
            (gradient,) = torch.autograd.grad(margin.sum(), change)
            change, normal = change.detach(), _unit(gradient)
            distance = (plan.kappa[images] - margin.detach()) / gradient.flatten(1).norm(dim=1).clamp(min=1e-12)
            aside = change - normal * (change * normal).sum((1, 2, 3), keepdim=True)
            change = change + normal * distance.view(-1, 1, 1, 1).clamp(-radius / 2, radius / 2)
            change = (originals + change - 0.4 * max(0, 1 - step / 12) * aside).clamp(0, 1) - originals
        fooled = history.best_norm[images].isfinite().view(-1, 1, 1, 1)
        length = change.flatten(1).norm(dim=1).view(-1, 1, 1, 1).minimum(0.99 * radius)
        change = _unit(change) * length.where(fooled, radius)
        if history.rounds_spent % 4 != 3 and history.rounds_allowed - history.rounds_spent > 3:
            change = change + 0.7 * length * _unit(spectrum.filter(noise, weights[:-1]))
        return originals + change

    def _student(self, history: History, weights: Weights, images: Tensor) -> Tensor:
        sample = history.originals[:100]
        return DESIGNS["smooth"](weights, (images - sample.mean((0, 2, 3), keepdim=True)) / (sample.std() + 0.01))


def _unit(images: Tensor) -> Tensor:
    return images / images.flatten(1).norm(dim=1).clamp(min=1e-20).view(-1, 1, 1, 1)
