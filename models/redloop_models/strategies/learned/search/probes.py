"""Directions along which a reply will teach the most."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from redloop_models.strategies.learned.process.process import Process

_SHARPENINGS = 3
_WHITE = 0.03  # keeps frequencies that the kernel has written off under watch


@torch.enable_grad()
def draw_probes(process: Process, direction: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """N x count x D unit changes, at right angles to `direction` and to each other.

    Power iteration takes noise toward the directions in which the gradient is least certain. With few replies
    that finds far more of the gradient than samples of the posterior do.
    """
    noise = torch.randn(len(direction), count, direction.shape[2], generator=generator)
    probes = noise = normalize(noise.to(direction.device), dim=2)
    for _ in range(_SHARPENINGS):
        probes = probes.detach().requires_grad_()
        points = process.kernel.embed(probes)
        explained = ((points.detach() @ process.points.mT).double() @ process.precision).float() @ process.points
        probes = normalize(torch.autograd.grad(points, probes, points.detach() - explained)[0], dim=2)
    probes = probes + _WHITE * noise
    if count < direction.shape[2]:
        probes = torch.linalg.qr(torch.cat([direction, probes], 1).mT).Q.mT[:, 1:]
    # QR fixes each sign, which would push the first pixel the same way every round.
    return normalize(probes, dim=2) * (probes * noise).sum(2, keepdim=True).sign()
