"""For an image that the surrogates' gradients do not fool, or where there are no surrogates."""

import numpy as np
import torch
from torch import Tensor

from redloop_models.core.history import History
from redloop_models.strategies.photos.canvas import resized
from redloop_models.strategies.photos.search import example_row

_HOPELESS = 0.2  # of the diagonal
_DONORS = 256


def plain_maps(picture: Tensor, generator: np.random.Generator) -> list[Tensor]:
    """The loss of the picture's detail, and noise of a coarse and a fine grain."""
    channels, *size = picture.shape
    blurred = resized(resized(picture, (size[0] // 4, size[1] // 4)), tuple(size))
    grains = [(channels, max(size[0] // grain, 7), max(size[1] // grain, 7)) for grain in (12, 3)]
    noises = [torch.from_numpy(generator.standard_normal(shape, np.float32)) for shape in grains]
    return [blurred - picture, *(resized(noise, tuple(size)) for noise in noises)]


def donor_blend(history: History, image: int, turns: float) -> np.ndarray | None:
    """If it is time to: the image blended with another that would count as fooled. The search then shrinks that."""
    rows = history.rows_of(image)
    if example_row(history, image) >= 0 or len(rows) < 3:
        return None
    long = history.rows["norm"][rows] > _HOPELESS * history.diagonals[image] * min(turns / 4, 1)
    # Two blends, then two tries of the search's own, and so on with the next donor.
    donor, attempt = divmod(len(rows) - 1 - int(long.argmax()), 4)
    if not long.any() or (attempt > 1 and turns > 1):
        return None
    others = np.flatnonzero(history.answered)[:_DONORS]
    clean = np.array([history.rows_of(other)[0] for other in others.tolist()])
    margins = history.task.criterion.margins(history.scores(clean), np.full(len(clean), history.references[image]))
    fooling = others[np.argsort(-margins)[: (margins > history.clearance).sum()]]
    if not len(fooling):
        return None
    original = history.original(image)
    pixels = resized(torch.tensor(history.original(int(fooling[donor % len(fooling)]))), original.shape[1:]).numpy()
    pixels = pixels if len(pixels) == len(original) else pixels.mean(0, keepdims=True)
    return original + (0.49 if attempt == 0 and turns > 2 else 1) * (pixels - original)
