"""What the target is expected to say near some images: the committee, corrected by their own replies."""

import torch
from torch import Tensor

from redloop_models.devices import in_chunks
from redloop_models.strategies.history import History
from redloop_models.strategies.learned.committee import Committee
from redloop_models.strategies.learned.prior import Parameters, Prior
from redloop_models.strategies.learned.process import Process
from redloop_models.strategies.learned.replies import Replies

_SOFTNESS = 0.02  # of the maximum over the classes that a goal must beat


class Belief:
    """Changes are N x M x D. A lead is a class's logit less that of the label, or of the goal if there is one."""

    def __init__(
        self,
        history: History,
        replies: Replies,
        committee: Committee,
        prior: Prior,
        parameters: Parameters,
        images: Tensor,
        window: int,
    ) -> None:
        self._committee, self._shape, device = committee, prior.shape, prior.device
        self.targeted, self.eight_bit = history.goals is not None, history.eight_bit
        self.own = (history.labels if history.goals is None else history.goals)[images].to(device)
        originals = history.originals[images].to(device)
        self.originals = originals.flatten(1)[:, None]
        rows, valid = replies.latest(images, window)
        changes = history.candidates[rows].to(device).flatten(2) - self.originals
        self.process = Process(prior.around(parameters, originals), changes, valid.to(device))

        predicted = committee.recall(rows, valid)
        logits = replies.completed(rows, valid, predicted)
        residuals = self._leads(logits - predicted)
        self._offset, moves = residuals[:, :1], (residuals[:, 1:] - residuals[:, :1]).double()
        self._duals = self.process.precision @ moves
        self._amplitude = ((moves * self._duals).sum(1) / self.process.count.clamp(min=1)[:, None]).float()[:, None]

        # The newest reply is near the last solution, unless it was a leap such as a fallback.
        each = torch.arange(len(images), device=device)
        newest, before = self.process.count, (self.process.count - 1).clamp(min=0)
        leap = changes[each, newest].norm(dim=1) > 1.5 * changes[each, before].norm(dim=1)
        place = torch.where(leap & (before > 0), before, newest)
        self.anchor, self.anchor_leads = changes[each, place, None], self._leads(logits)[each, place]

    def leads(self, changes: Tensor) -> tuple[Tensor, Tensor]:
        """N x M x K expected leads, and their deviations."""
        images = self._images(changes)
        parts = in_chunks(lambda part: self._committee(images[part]), len(images), self._committee.chunk)
        correction, deviation = self._correction(changes)
        return self._leads(torch.cat(parts).unflatten(0, changes.shape[:2])) + correction, deviation

    @torch.enable_grad()
    def margin(
        self, changes: Tensor, rivals: Tensor, caution: Tensor, views: torch.Generator | None
    ) -> tuple[Tensor, Tensor]:
        """N x M: by how much each change fools through its rival, less `caution` deviations; and the gradient."""
        changes = changes.detach().requires_grad_()
        correction, deviation = self._correction(changes)
        correction = (correction + (caution if self.targeted else -caution).view(-1, 1, 1) * deviation).flatten(0, 1)
        images, own = self._images(changes.detach()), self.own.repeat_interleave(changes.shape[1])[:, None]

        def climb(part: slice) -> tuple[Tensor, ...]:
            pixels, shift = images[part].requires_grad_(), correction[part].detach().requires_grad_()
            logits = self._committee(pixels, views)
            leads = logits - logits.gather(1, own[part]) + shift
            if self.targeted:
                margin = -_SOFTNESS * (leads.scatter(1, own[part], -torch.inf) / _SOFTNESS).logsumexp(1)
            else:
                margin = leads.gather(1, rivals.reshape(-1, 1)[part])[:, 0]
            return margin.detach(), *torch.autograd.grad(margin.sum(), (pixels, shift), materialize_grads=True)

        parts = in_chunks(climb, len(images), self._committee.chunk)
        margin, direct, by_class = (torch.cat(column) for column in zip(*parts, strict=True))
        (corrected,) = torch.autograd.grad(correction, changes, by_class)
        return margin.view(rivals.shape), (direct.reshape(changes.shape) + corrected).nan_to_num(0, 0, 0)

    def _images(self, changes: Tensor) -> Tensor:
        return (self.originals + changes).view(-1, *self._shape)

    def _leads(self, logits: Tensor) -> Tensor:
        return logits - logits.gather(2, self.own.view(-1, 1, 1).expand(-1, logits.shape[1], 1))

    def _correction(self, changes: Tensor) -> tuple[Tensor, Tensor]:
        covariances, variance = self.process.relate(changes)
        return self._offset + (covariances @ self._duals).float(), (
            variance[..., None] * self._amplitude + 1e-12
        ).sqrt()
