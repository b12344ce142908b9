"""Signs that a gradient search would overstate a model's robustness (Croce and Hein, 2020)."""

from enum import IntFlag, auto

import torch

from redloop_models.solvers import Problem
from redloop_models.solvers.gradient import MarginGradient

_JITTER = 1e-3  # of the largest score


class Flag(IntFlag):
    SOME_ZERO_GRADIENTS = auto()
    NO_GRADIENTS = auto()
    RANDOM_OUTPUTS = auto()


NOTES = {
    Flag.SOME_ZERO_GRADIENTS: "The model has zero gradients at some images, so the white-box figure may overstate its "
    "robustness. Run the default strategy too.",
    Flag.NO_GRADIENTS: "The model has zero gradients at most images, as when it rounds its input or saturates its "
    "output. A gradient search would overstate its robustness, so the default black-box strategy ran instead.",
    Flag.RANDOM_OUTPUTS: "The model has random outputs: it answers differently to the same picture. "
    "Is it in eval mode? If the noise is meant, the white-box figure may overstate its robustness.",
}


@torch.no_grad()
def diagnose(problem: Problem) -> Flag:
    first, second = problem.model(problem.images), problem.model(problem.images)
    flags = Flag.RANDOM_OUTPUTS if (first - second).abs().max() > _JITTER * first.abs().max() else Flag(0)
    _, gradient = MarginGradient(problem, mixed=False)(problem.images)
    flat = float((gradient.flatten(1) == 0).all(1).float().mean())
    return flags | (Flag.NO_GRADIENTS if flat > 0.5 else Flag.SOME_ZERO_GRADIENTS if flat else Flag(0))
