"""Teach a student how the target's logits move near each image."""

from collections.abc import Callable

import torch
from torch import Tensor

from redloop_models.devices import mixed_precision
from redloop_models.strategies.learned.model.lessons import Lessons
from redloop_models.strategies.learned.model.soap import Soap
from redloop_models.strategies.learned.model.students import Design, Weights, jitter
from redloop_models.strategies.learned.process.process import whiten

_REPLIES_AN_IMAGE = 8
_RATE, _WARM_UP, _DECAY = 0.01, 8, 1.0
_AVERAGING = 0.03
_CLEAN_WEIGHT = 0.03  # the process supplies each image's offset, so the clean logits only guide the features


def train(
    design: Design,
    weights: Weights,
    average: Weights,
    lessons: Lessons,
    inputs: Callable[[Tensor], Tensor],
    *,
    steps: int,
    batch_size: int,
    generator: torch.Generator,
    progress: Callable[[float], None],
) -> tuple[Weights, Weights]:
    """New weights and their new running average. `inputs` gives the student's images for rows of the history.

    The rate never falls and the decay is strong, so the weights keep wandering among those that fit, and their
    average holds what the replies agree on. A student that is left to converge memorises them instead.
    """
    weights = {name: weight.clone().requires_grad_() for name, weight in weights.items()}
    average = {name: weight.clone() for name, weight in average.items()}
    optimisers = {name: Soap(weight.detach()) for name, weight in weights.items()}
    for step in range(steps):
        progress(step / steps)
        images, places = _draw_batch(lessons, batch_size, generator)
        batch = inputs(lessons.rows[images, places].flatten())
        with mixed_precision(batch.device):
            predicted = design(weights, jitter(batch, generator) if design.jittered else batch)
        loss = _loss(lessons, images.to(batch.device), places.to(batch.device), predicted.unflatten(0, places.shape))
        gradients = torch.autograd.grad(loss, list(weights.values()))
        rate = _RATE * min((step + 1) / _WARM_UP, 1)
        with torch.no_grad():
            for (name, weight), gradient in zip(weights.items(), gradients, strict=True):
                direction = optimisers[name].direction(gradient.nan_to_num(0, 0, 0))
                average[name].lerp_(weight.mul_(1 - rate * _DECAY).sub_(direction, alpha=rate), _AVERAGING)
    return {name: weight.detach() for name, weight in weights.items()}, average


def _draw_batch(lessons: Lessons, size: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """B x 1 images and B x T places among their replies, the clean one first."""
    valid = lessons.valid.cpu()
    length = min(_REPLIES_AN_IMAGE, valid.shape[1])
    images = torch.multinomial(valid.sum(1) - 1.0, size // length, replacement=True, generator=generator)
    merit = torch.rand(len(images), valid.shape[1], generator=generator) + valid[images]
    merit[:, 0] = torch.inf
    return images[:, None], merit.topk(length).indices


def _loss(lessons: Lessons, images: Tensor, places: Tensor, predicted: Tensor) -> Tensor:
    error, changed = lessons.logits[images, places] - predicted, places[:, 1:]
    covariance = lessons.covariance[images[..., None], changed[..., None] - 1, changed[:, None] - 1]
    # Whitening would magnify bfloat16's rounding between two replies that are almost the same.
    covariance = covariance + 0.003 * covariance.diagonal(dim1=1, dim2=2).diag_embed()
    news = whiten(torch.linalg.cholesky_ex(covariance).L, error) / lessons.scale[images[:, 0]]
    news = news * (lessons.known[images, changed] & lessons.valid[images, changed, None])
    return (news.square().mean(2) + 1e-4).sqrt().mean() + _CLEAN_WEIGHT * (error[:, 0].square().mean() + 1e-12).sqrt()
