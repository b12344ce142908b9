"""The sure way to fool the target: send a picture that it has already put in another class."""

import torch
from torch import Tensor

from redloop_models.strategies.history import History


def nearest_examples(history: History, images: Tensor) -> Tensor:
    """For each image, the row of the nearest candidate whose class would count as fooled; -1 if there is none."""
    logits = history.logits.nan_to_num(-torch.inf)
    (first, second), classes = logits.topk(2).values.T, logits.argmax(1)
    clear = first - second > 1e-4 + 1e-3 * history.logits.nan_to_num(0).abs().amax(1)
    counts = (
        classes != history.labels[images, None] if history.goals is None else classes == history.goals[images, None]
    )
    sent = history.candidates.flatten(1)
    distance = torch.linalg.vector_norm(sent, dim=1) ** 2 - 2 * history.originals[images].flatten(1) @ sent.T
    nearest = distance.where(counts & clear, torch.inf).min(1)
    return nearest.indices.where(nearest.values.isfinite(), -1)
