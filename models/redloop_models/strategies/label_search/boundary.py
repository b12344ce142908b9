"""The student: a belief about how far the target's boundary lies along any ray, fitted to its labels."""

from collections.abc import Callable

import torch
from torch import Tensor

from redloop_models.strategies.history import History
from redloop_models.strategies.label_search.likeness import Likeness
from redloop_models.strategies.label_search.probit import fit_probit
from redloop_models.strategies.label_search.rays import Rays

TYPICAL_DISTANCE = 0.08  # per pixel, before any answer
_NOISE = 0.05  # in log distance
_MOST_ANSWERS = 1500  # the fit is cubic in them


class Boundary:
    """A Gaussian process over minus the log distance, across all images, so that each answer teaches about all."""

    def __init__(
        self, history: History, planned: Tensor, likeness: Likeness, hints: Tensor, heartbeat: Callable[[], None]
    ) -> None:
        self._likeness = likeness
        self._typical = TYPICAL_DISTANCE * history.originals[0].numel() ** 0.5
        rows = _telling_rows(history, planned)
        self._rays = Rays.join(
            [
                Rays.of(history.image[part], history.candidates[part] - history.originals[history.image[part]], hints)
                for part in rows.split(64)
            ]
        )
        thresholds = (self._typical / history.norms[rows].clamp(min=1e-6)).log()
        self._posterior = fit_probit(self._covariance(self._rays), thresholds, history.fooled[rows], _NOISE, heartbeat)

    def chance(self, rays: Rays, radii: Tensor) -> Tensor:
        """R x S: the probability that the target is fooled at each of S radii along each ray."""
        mean, variance = self._posterior.predict(self._covariance(rays), rays.variance)
        return torch.special.ndtr(
            (mean[:, None] + (radii / self._typical).log()) / (variance[:, None] + _NOISE**2).sqrt()
        )

    def downhill(self, image: int) -> Tensor:
        """2 x D: where the boundary comes closer, by the answers for this image, and for those like it."""
        alike = self._likeness(torch.tensor([image]), self._rays.image)[0]
        sources = torch.stack([(self._rays.image == image).float(), alike])
        return (sources * self._posterior.weights) @ self._rays.pattern

    def _covariance(self, rays: Rays) -> Tensor:
        return rays.covariance(self._rays, self._likeness(rays.image, self._rays.image))


def _telling_rows(history: History, planned: Tensor) -> Tensor:
    """Best examples and the planned images' answers come first, and then the latest."""
    rows = torch.arange(len(history.image))
    is_best = history.fooled & (history.norms == history.best_norm[history.image])
    is_planned = torch.isin(history.image, planned)
    priority = rows + len(rows) * (is_best.long() + is_planned)
    telling = rows[(history.norms > 0) & (history.best_norm[history.image] > 0)]
    if not len(telling):
        return rows[is_planned][:1]  # a clean answer teaches nothing, which leaves the prior
    return telling[priority[telling].argsort(descending=True)[:_MOST_ANSWERS]]
