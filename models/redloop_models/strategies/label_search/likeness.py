"""How much one image's answers say about another's."""

import torch
from torch import Tensor


class Likeness:
    """In [0, 1], and highest for images of one class that also have similar colours and contrast."""

    def __init__(self, images: Tensor, classes: Tensor) -> None:
        looks = torch.cat([images.mean((2, 3)), images.std((2, 3), correction=0)], 1)
        looks = looks - looks.mean(0)
        self._looks = looks / (0.7 * looks.square().sum(1).mean()).sqrt().clamp(min=1e-3)
        self._classes = classes

    def __call__(self, these: Tensor, those: Tensor) -> Tensor:
        """A matrix, from two lists of images."""
        these, repeats = these.unique(return_inverse=True)
        near = (-torch.cdist(self._looks[these], self._looks[those]).square()).exp()
        same_class = self._classes[these, None] == self._classes[those]
        return (same_class * (0.5 + 0.3 * near) + 0.2 * near)[repeats]
