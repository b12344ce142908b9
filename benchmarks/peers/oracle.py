"""The one door to a target. It counts every query and grades every candidate."""

import torch
from torch import Tensor

from arena import Case
from redloop_models.solvers.geometry import lengths
from redloop_models.solvers.problem import margins


class BudgetSpentError(Exception):
    pass


class Oracle:
    """Each image has `rounds` queries, its clean one included. Its k-th query belongs to round k."""

    def __init__(self, case: Case, rounds: int) -> None:
        self.images, self.labels, self.rounds = case.images, case.labels, rounds
        self._target = case.target
        self.spent = torch.zeros(len(case.images), dtype=torch.long)
        self._fooled_at = torch.full((len(case.images), rounds), torch.inf)

    @torch.no_grad()
    def __call__(self, image: Tensor, candidates: Tensor) -> Tensor:
        """The logits for one candidate of each of some distinct images."""
        if len(image.unique()) < len(image) or not 0 <= candidates.min() <= candidates.max() <= 1:
            raise ValueError("A query holds one candidate an image, with pixels in [0, 1].")
        if (self.spent[image] >= self.rounds).any():
            raise BudgetSpentError
        logits = self._target(candidates)
        fooled = margins(logits, self.labels[image], targeted=False) > 1e-5 + 1e-4 * logits.abs().amax(1)
        self._fooled_at[image, self.spent[image]] = lengths(candidates - self.images[image]).where(fooled, torch.inf)
        self.spent[image] += 1
        return logits

    @property
    def best_norm(self) -> Tensor:
        return self._fooled_at.amin(1)

    @property
    def score_by_round(self) -> list[float]:
        return (self._fooled_at.cummin(1).values / self.images[0].numel() ** 0.5).clamp(max=1).mean(0).tolist()
