"""The target's own module, as a differentiable model of the scores that the criterion reads."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from redloop_models.core.criteria import Threshold
from redloop_models.core.history import History
from redloop_models.solvers import Problem
from redloop_models.solvers.problem import contest


def pose(module: Callable[[Tensor], Tensor], history: History, images: np.ndarray, device: torch.device) -> Problem:
    """For images of one shape. `module` gives the campaign's logits, so the logarithms of any probabilities."""
    assert history.space is not None
    criterion, space = history.task.criterion, history.space
    originals = torch.from_numpy(np.stack([history.original(image) for image in images.tolist()])).to(device)

    def scores(pixels: Tensor) -> Tensor:
        logits = module(pixels).float()
        if not isinstance(criterion, Threshold):
            return logits
        lead = logits[:, criterion.column(space)] - criterion.level(space)
        return torch.stack([torch.zeros_like(lead), lead], 1)

    targeted, place = contest(criterion, history.scores([0]).shape[1])
    references = torch.from_numpy(history.references[images]).to(device)
    return Problem(scores, originals, references, targeted=targeted, place=place, norm=history.task.distance.name)
