"""What the target is expected to say near some images: the committee, corrected by their own replies."""

import numpy as np
import torch
from torch import Tensor

from redloop_models.devices import in_chunks
from redloop_models.solvers.geometry import GEOMETRIES
from redloop_models.solvers.problem import contest
from redloop_models.strategies import spending
from redloop_models.strategies.learned.memory import Memory
from redloop_models.strategies.learned.model.committee import Committee
from redloop_models.strategies.learned.process.prior import Parameters
from redloop_models.strategies.learned.process.process import Process
from redloop_models.strategies.learned.replies import Replies
from redloop_models.strategies.learned.search.pixels import realise

_SOFTNESS = 0.02  # of the least lead, where several classes must all be beaten or all be ahead


class Belief:
    """scores(original + change) = committee(original + change) + offset + process(change).

    Changes are N x M x D. A lead is a class's score less that of the image's reference class.
    """

    def __init__(self, memory: Memory, replies: Replies, committee: Committee, parameters: Parameters) -> None:
        history, device = memory.history, memory.device
        self._committee, self._memory = committee, memory
        self._targeted, self._place = contest(history.task.criterion, replies.logits.shape[2])
        self.any_rival = not self._targeted and self._place == 1
        self.geometry, self.noisy = GEOMETRIES[history.task.distance.name], history.target.noisy
        self.counts_levels = spending.counts_levels(history)
        self.radii = torch.from_numpy(spending.inside(history, np.array(history.task.radii))).float().to(device)
        self.own = torch.from_numpy(history.references)[replies.images].to(device)
        originals = memory.originals[replies.images]
        self.originals = originals.flatten(1)[:, None]
        changes = memory.candidates[replies.rows].flatten(2).sub_(self.originals)

        predicted = committee.predicted(replies.rows)
        logits = replies.completed(predicted)
        kernel = memory.prior.around(parameters, originals)
        self.process = Process(kernel, changes, replies.valid.to(device), logits - predicted, replies.noise)
        residuals = self._leads(logits - predicted)
        moves = (residuals[:, 1:] - residuals[:, :1]).double()
        self._duals = self.process.precision @ moves
        # The clean reply is noisy too, and the others say by how much.
        self._offset = residuals[:, :1] + (self.process.noise * self._duals.sum(1, keepdim=True)).float()
        self._amplitude = ((moves * self._duals).sum(1) / self.process.count.clamp(min=1)[:, None]).float()[:, None]

        # The newest reply is near the last solution, unless it was a leap such as a fallback.
        each = torch.arange(len(originals), device=device)
        newest, before = self.process.count, (self.process.count - 1).clamp(min=0)
        leap = changes[each, newest].norm(dim=1) > 1.5 * changes[each, before].norm(dim=1)
        place = torch.where(leap & (before > 0), before, newest)
        self.anchor, self.anchor_leads = changes[each, place, None], self._leads(logits)[each, place]

    def realise(self, changes: Tensor) -> Tensor:
        # Whole levels would leave a radius in L-infinity no slope to follow.
        if self.counts_levels:
            return (self.originals + changes).clamp(0, 1) - self.originals
        return realise(self.originals, changes, self._memory.history.task)

    def chance(self, changes: Tensor, kappa: Tensor) -> Tensor:
        """N x M: that each change's margin exceeds `kappa`."""
        images, sign = self._images(changes), -1 if self._targeted else 1
        parts = in_chunks(lambda part: self._committee(images[part]), len(images), self._memory.chunk)
        correction, deviations = self._correction(changes)
        leads = self._leads(torch.cat(parts).unflatten(0, changes.shape[:2])) + correction
        scores = (leads - sign * kappa.view(-1, 1, 1)) / deviations
        scores = scores.scatter(2, self.own.view(-1, 1, 1).expand(-1, changes.shape[1], 1), -torch.inf)
        return torch.special.ndtr(sign * scores.topk(self._place).values[..., -1])

    @torch.enable_grad()
    def margin(self, changes: Tensor, rivals: Tensor, caution: Tensor) -> tuple[Tensor, Tensor]:
        """N x M: each change's margin, less `caution` deviations; and the gradient. `rivals` are for `any_rival`."""
        changes = changes.detach().requires_grad_()
        correction, deviation = self._correction(changes)
        correction = (correction + (caution if self._targeted else -caution).view(-1, 1, 1) * deviation).flatten(0, 1)
        images, own = self._images(changes.detach()), self.own.repeat_interleave(changes.shape[1])[:, None]

        def climb(part: slice) -> tuple[Tensor, ...]:
            pixels, shift = images[part].requires_grad_(), correction[part].detach().requires_grad_()
            logits = self._committee(pixels)
            leads = logits - logits.gather(1, own[part]) + shift
            if self.any_rival:
                margin = leads.gather(1, rivals.reshape(-1, 1)[part])[:, 0]
            else:
                others = leads.scatter(1, own[part], -torch.inf)
                shortfalls = others if self._targeted else -others.topk(self._place).values
                margin = -_SOFTNESS * (shortfalls / _SOFTNESS).logsumexp(1)
            return margin.detach(), *torch.autograd.grad(margin.sum(), (pixels, shift), materialize_grads=True)

        parts = in_chunks(climb, len(images), self._memory.chunk)
        margin, direct, by_class = (torch.cat(column) for column in zip(*parts, strict=True))
        (corrected,) = torch.autograd.grad(correction, changes, by_class)
        return margin.view(rivals.shape), (direct.reshape(changes.shape) + corrected).nan_to_num(0, 0, 0)

    def _images(self, changes: Tensor) -> Tensor:
        return (self.originals + changes).view(-1, *self._memory.shape)

    def _leads(self, logits: Tensor) -> Tensor:
        return logits - logits.gather(2, self.own.view(-1, 1, 1).expand(-1, logits.shape[1], 1))

    def _correction(self, changes: Tensor) -> tuple[Tensor, Tensor]:
        covariances, variance = self.process.relate(changes)
        deviation = (variance[..., None] * self._amplitude + 1e-12).sqrt()
        return self._offset + (covariances @ self._duals).float(), deviation
