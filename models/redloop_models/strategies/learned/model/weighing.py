"""Weigh members by how well they predicted replies that they had not yet been trained on."""

from collections.abc import Sequence

import torch
from scipy.optimize import nnls
from torch import Tensor

from redloop_models.strategies.learned.model.lessons import Lessons

_MEMORY = 0.75  # students improve, so old rounds fade
_SHRINKAGE = 0.03


def update_record(record: Tensor, predictions: Sequence[Tensor], lessons: Lessons) -> Tensor:
    """The inner products among M members' N x T x K predictions and, last, the target's replies."""
    news = torch.stack([lessons.news(values)[lessons.unseen] for values in (*predictions, lessons.logits)])
    news = news * lessons.known[:, 1:][lessons.unseen] / (1 + news[-1].square().mean(1, keepdim=True)).sqrt()
    news = news.flatten(1).double().cpu()
    return _MEMORY * record + news @ news.T


def weigh(record: Tensor, untested: Tensor) -> Tensor:
    """Non-negative least squares. A member without a record keeps its weight in `untested`."""
    products, agreement = record[:-1, :-1], record[-1, :-1]
    products = products + _SHRINKAGE * products.diag().diag()
    weights, tested = untested.double().clone(), products.diag() > 0
    if tested.any():
        factor = torch.linalg.cholesky(products[tested][:, tested])
        wanted = torch.linalg.solve_triangular(factor, agreement[tested, None], upper=False)[:, 0]
        weights[tested] = torch.from_numpy(nnls(factor.T.numpy(), wanted.numpy())[0])
    # Not worth its time in the search: a member that adds under 5% of what the best one does.
    size = weights * products.diag().sqrt()
    return weights.where((size >= 0.05 * size.max()) | (size == 0), 0).float()
