"""Several surrogates that answer as one model, in the target's classes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import linear

from redloop_models.devices import chunk_size, in_chunks, mixed_precision
from redloop_models.surrogates.surrogate import Surrogate

_RIDGE = 0.1  # times the mean squared length of a row of features
_SMALL = 0.2  # times the mean length


@dataclass(frozen=True)
class Ensemble:
    """Logits are the sum of a linear head on each member's features. They mean something only as differences."""

    members: Sequence[Surrogate]
    heads: Sequence[Tensor]  # K x F each

    def __call__(self, images: Tensor) -> Tensor:
        logits = []
        for member, head in zip(self.members, self.heads, strict=True):
            own = images.view_as(images)
            if own.requires_grad:
                own.register_hook(_finite)  # so that one member's NaN does not spoil the others' gradients
            features = _finite(member.features(own))
            with torch.autocast(images.device.type, enabled=False):
                logits.append(linear(features.float(), head))
        return torch.stack(logits).sum(0)

    @property
    def chunk(self) -> int:
        """How many images to pass at once."""
        return min(_chunk(member) for member in self.members)


@torch.no_grad()
def fit_ensemble(
    members: Sequence[Surrogate],
    images: Tensor,
    logits: Tensor,
    clean: Tensor,
    progress: Callable[[float], None] = lambda share: None,
) -> Ensemble:
    """Fit heads to the target's finite `logits` for `images`, and weigh members by their leave-one-out error.

    `clean` gives, for each row, the row of its unchanged original.
    """
    wanted = _contrasts(logits - logits.mean(1, keepdim=True), clean)
    heads, errors = [], []
    for number, member in enumerate(members):
        features = _features(member, images, lambda share, done=number: progress((done + share) / len(members)))  # type: ignore[misc]
        head, error = _fit_head(member, _contrasts(features, clean).nan_to_num(0, 0, 0), wanted)
        heads.append(head)
        errors.append(error)
    weights = (-2 * torch.tensor(errors).clamp(min=1e-30).log()).softmax(0)
    device = members[0].mean.device
    return Ensemble(members, [(weight * head).float().to(device) for weight, head in zip(weights, heads, strict=True)])


def _finite(values: Tensor) -> Tensor:
    return values.nan_to_num(0, 0, 0)


def _chunk(member: Surrogate) -> int:
    return chunk_size(member.mean.device, member.size[0] * member.size[1])


def _features(member: Surrogate, images: Tensor, progress: Callable[[float], None]) -> Tensor:
    def compute(rows: slice) -> Tensor:
        progress(rows.start / len(images))
        with mixed_precision(member.mean.device):
            return member.features(images[rows].to(member.mean.device)).float().cpu()

    return torch.cat(in_chunks(compute, len(images), _chunk(member)))


def _contrasts(values: Tensor, clean: Tensor) -> Tensor:
    """Originals against their mean, and changed images against their originals."""
    is_clean = clean == torch.arange(len(clean))
    return (values - torch.where(is_clean[:, None], values[is_clean].nanmean(0), values[clean])).double()


def _fit_head(member: Surrogate, features: Tensor, wanted: Tensor) -> tuple[Tensor, float]:
    """Ridge regression, which starts from the member's own head as far as that predicts the target."""
    prior = features.new_zeros(wanted.shape[1], features.shape[1])
    if member.classes == wanted.shape[1]:
        own_head = _finite(member.head.weight.cpu().double())
        own_head -= own_head.mean(0)
        own = features @ own_head.T
        # Near zero when the classes are others, or in another order.
        prior = own_head * ((own * wanted).sum() / own.square().sum()).nan_to_num(1).clamp(min=0)
    # A small change says as much about the slope as a large one, until rounding drowns it.
    length = features.norm(dim=1, keepdim=True)
    length = length + _SMALL * length.mean() + 1e-20
    features, residual = features / length, (wanted - features @ prior.T) / length
    gram = features @ features.T
    ridge = _RIDGE * gram.diagonal().mean().clamp(min=1e-20)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram + ridge * torch.eye(len(gram))))
    duals = inverse @ residual
    return prior + duals.T @ features, float((length * duals / inverse.diagonal()[:, None]).square().mean())
