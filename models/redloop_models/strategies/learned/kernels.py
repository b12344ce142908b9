"""Gaussian-process regression whose kernel is a learned sum of parts."""

import torch
from torch import Tensor


def weigh_kernels(parts: Tensor, values: Tensor, valid: Tensor, iterations: int = 12) -> Tensor:
    """The weights of N x parts x T x T kernels under which N x T x C values are likeliest.

    The images share the weights, and each has a scale of its own. The update is MacKay's fixed point.
    """
    weights = 1 / parts.diagonal(dim1=2, dim2=3).sum(2).mean(0).clamp(min=1e-12)
    for _ in range(iterations):
        inverse = precision(parts, weights, valid)
        dual = inverse @ values
        scale = (dual * values).sum((1, 2)) / (valid.sum(1) - 1).clamp(min=1)
        explained = dual @ dual.mT / scale.clamp(min=1e-20).view(-1, 1, 1)
        fit, freedom = (parts.flatten(2) @ torch.stack([explained, inverse], 3).flatten(1, 2)).sum(0).unbind(1)
        weights = weights * (fit.clamp(min=0) + 0.5) / (freedom.clamp(min=0) + 0.5)
    return weights


def precision(parts: Tensor, weights: Tensor, valid: Tensor) -> Tensor:
    """N x T x T: the summed kernel's inverse, with padding and an unknown constant projected out."""
    kernel = (weights @ parts.flatten(2)).view_as(parts[:, 0]).double() * (valid[:, None] & valid[..., None])
    jitter = 1e-5 * kernel.diagonal(dim1=1, dim2=2).amax(1, keepdim=True) + 1e-12
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel + torch.diag_embed(jitter.where(valid, 1))))
    inverse = inverse * (valid[:, None] & valid[..., None])
    total = inverse.sum(2, keepdim=True)
    return (inverse - total * total.mT / total.sum(1, keepdim=True)).float()
