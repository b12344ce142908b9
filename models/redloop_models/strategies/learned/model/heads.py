"""Read the target's logits from a given surrogate's frozen features."""

import torch
from torch import Tensor

from redloop_models.strategies.learned.model.lessons import Lessons
from redloop_models.surrogates import Surrogate

_RIDGES = (0.01, 0.1, 0.5, 2.0, 8.0, 32.0)
_FREEDOM_COST = 1.4  # plain cross-validation now and then picks far too small a ridge


def own_head(surrogate: Surrogate, classes: int) -> Tensor:
    """K x F: the surrogate's own head, in case its classes are the target's; zero if it has another number."""
    head = _centred_head(surrogate)
    return head if len(head) == classes else head.new_zeros(classes, head.shape[1])


def fit_head(surrogate: Surrogate, features: Tensor, lessons: Lessons, among: Tensor) -> Tensor:
    """K x F, by ridge regression on the replies `among` N x T-1. It assumes nothing about the class order."""
    news, wanted = lessons.news(features)[among], lessons.news(lessons.logits)[among]
    # The surrogate's own logits are offered as features too: few numbers that are likely to matter.
    views = [torch.eye(news.shape[1], device=news.device), _centred_head(surrogate)]
    view = torch.cat([view / (news @ view.T).square().sum(1).mean().sqrt() for view in views]).nan_to_num(0, 0, 0)
    return _ridge(news @ view.T, wanted).T @ view


def _centred_head(surrogate: Surrogate) -> Tensor:
    head = surrogate.head.weight.nan_to_num(0, 0, 0)
    return head - head.mean(0)


def _ridge(design: Tensor, wanted: Tensor) -> Tensor:
    """Coefficients, with the ridge that generalised cross-validation prefers."""
    if not len(design):
        return design.T @ wanted
    if len(design) < design.shape[1]:
        energies, left = torch.linalg.eigh((design @ design.T).double())
        projected = left.T @ wanted.double()
        lift, explained = design.double().T @ left, projected.square().sum(1)
    else:
        energies, lift = torch.linalg.eigh((design.T @ design).double())
        projected = lift.T @ (design.T @ wanted).double()
        explained = projected.square().sum(1) / energies.clamp(min=1e-6)
    energies, ridges = energies.clamp(min=0), energies.new_tensor(_RIDGES)
    kept = energies / (energies + ridges[:, None])
    error = wanted.square().sum() - (kept * (2 - kept)) @ explained
    ridge = ridges[(error / (len(design) - _FREEDOM_COST * kept.sum(1)).clamp(min=1e-9) ** 2).argmin()]
    return (lift @ (projected / (energies + ridge)[:, None])).float()
