"""The student: a belief about how far the target's boundary lies along any ray, fitted to its labels."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from redloop_models.core.history import History
from redloop_models.strategies.label_search.likeness import Likeness
from redloop_models.strategies.label_search.probit import fit_probit
from redloop_models.strategies.label_search.rays import Rays
from redloop_models.strategies.label_search.scene import Scene

TYPICAL_DISTANCE = 0.08  # of the diagonal, before any answer
_NOISE, _NOISE_OF_A_NOISY_TARGET = 0.05, 0.12  # in log distance


class Boundary:
    """A Gaussian process over minus the log distance, across all images, so that each answer teaches about all."""

    def __init__(
        self, history: History, scene: Scene, likeness: Likeness, hints: Tensor, heartbeat: Callable[[], None]
    ) -> None:
        self._likeness = likeness
        self._typical = TYPICAL_DISTANCE * float(history.diagonals[0])
        self._noise = _NOISE_OF_A_NOISY_TARGET if history.target.noisy else _NOISE
        records, parts = history.rows[scene.rows], []
        for start in range(0, len(records), 64):
            places = scene.places(records["image"][start : start + 64])
            candidates = np.stack([history.candidate(row) for row in scene.rows[start : start + 64].tolist()])
            parts.append(Rays.of(places, torch.from_numpy(candidates) - scene.originals[places], hints))
        self._rays = Rays.join(parts)
        thresholds = torch.from_numpy(np.log(self._typical / records["norm"].clip(1e-6))).float()
        fooled = torch.from_numpy(history.fooled(scene.rows))
        self._posterior = fit_probit(self._covariance(self._rays), thresholds, fooled, self._noise, heartbeat)

    def chance(self, rays: Rays, radii: Tensor) -> Tensor:
        """R x S: the probability that the target is fooled at each of S radii along each ray."""
        mean, variance = self._posterior.predict(self._covariance(rays), rays.variance)
        return torch.special.ndtr(
            (mean[:, None] + (radii / self._typical).log()) / (variance[:, None] + self._noise**2).sqrt()
        )

    def downhill(self, image: int) -> Tensor:
        """2 x D: where the boundary comes closer, by the answers for this image, and for those like it."""
        alike = self._likeness(torch.tensor([image]), self._rays.image)[0]
        sources = torch.stack([(self._rays.image == image).float(), alike])
        return (sources * self._posterior.weights) @ self._rays.pattern

    def _covariance(self, rays: Rays) -> Tensor:
        return rays.covariance(self._rays, self._likeness(rays.image, self._rays.image))
