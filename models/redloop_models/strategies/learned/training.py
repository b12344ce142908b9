"""Teach a student how the target's logits move near each image."""

from collections.abc import Callable

import torch
from torch import Tensor

from redloop_models.devices import mixed_precision
from redloop_models.strategies.history import History
from redloop_models.strategies.learned.replies import Replies
from redloop_models.strategies.learned.students import Weights

_IMAGES, _REPLIES = 16, 4  # a batch


def train(
    network: Callable[[Weights, Tensor], Tensor],
    weights: Weights,
    history: History,
    replies: Replies,
    steps: int,
    generator: torch.Generator,
) -> Weights:
    weights = {name: weight.clone().requires_grad_() for name, weight in weights.items()}
    device = next(iter(weights.values())).device
    optimiser = torch.optim.AdamW(weights.values())
    for step in range(steps):
        images = torch.multinomial((replies.counts > 0).float(), _IMAGES, replacement=True, generator=generator)
        places = (torch.rand(_IMAGES, _REPLIES, generator=generator) * replies.counts[images, None]).long()
        rows = replies.rows[images].gather(1, places)
        with mixed_precision(device):
            predicted = network(weights, history.candidates[rows.flatten()].to(device)).unflatten(0, rows.shape)
        local, offset = replies.misfit(predicted, rows, torch.ones(rows.shape, device=device))
        loss = (local.square().mean() + 1e-12).sqrt() + 0.15 * (offset.square().mean() + 1e-12).sqrt()
        optimiser.zero_grad()
        loss.backward()
        optimiser.param_groups[0]["lr"] = 4e-3 * min((step + 1) / 5, 1 - step / steps)
        optimiser.step()
    return {name: weight.detach() for name, weight in weights.items()}
