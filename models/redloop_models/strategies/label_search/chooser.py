"""Choose one candidate: propose directions, and take the ray and radius of greatest expected gain."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from redloop_models.core.history import History
from redloop_models.solvers.geometry import GEOMETRIES
from redloop_models.strategies import spending
from redloop_models.strategies.fallback import Donors, blend, is_last, overdue, own_share
from redloop_models.strategies.label_search.boundary import Boundary
from redloop_models.strategies.label_search.likeness import Likeness
from redloop_models.strategies.label_search.proposals import fit_in_range, propose
from redloop_models.strategies.label_search.rays import Rays, shrunk
from redloop_models.strategies.label_search.scene import Scene

_BORROWED = 10
_SHARES = torch.linspace(0.3, 0.98, 18)  # of the reach


class Chooser:
    def __init__(
        self,
        history: History,
        scene: Scene,
        hints: Tensor,
        effort: float,
        turns_left: float,
        heartbeat: Callable[[], None],
    ) -> None:
        self._history, self._scene, self._hints, self._small_hints = history, scene, hints, shrunk(hints)
        self._geometry, self._aims = GEOMETRIES[history.task.distance.name], spending.aims(history)
        self._borrowed = max(2, round(_BORROWED * effort))
        self._likeness = Likeness(scene.originals, scene.references)
        self._boundary = Boundary(history, scene, self._likeness, self._small_hints, heartbeat)
        self._donors, self._turns_left = Donors(history), turns_left
        self._overdue = overdue(history, history.answers - 1, turns_left)

    def choose(self, image: int, reach: float, generator: torch.Generator, *, first: bool) -> np.ndarray:
        """A change within `reach`. Only an image's `first` slot may bisect or fall back, or all of them would."""
        history, donors, late = self._history, self._donors.nearest(image, 2), int(self._overdue[image])
        row, last = int(history.substitute_row[image]), is_last(self._turns_left)
        if first and late >= 0 and row < 0 and len(donors) and not (last and late):
            return blend(history, image, donors[0], late, self._turns_left)
        best = self._scene.best[self._scene.places(np.array([image]))]
        if np.isfinite(history.best_norm[image]):
            return self._most_promising(image, reach, best, donors, generator, first=first)
        # Turns that shorten a substitute alternate with turns that owe nothing to it.
        if row >= 0 and late % 2 and not last:
            reach = min(reach, float(history.rows["norm"][row]))
            return self._most_promising(image, reach, best, donors, generator, first=first)
        donors = donors[:0] if late >= 0 else donors
        return own_share(history, image, self._most_promising(image, reach, 0 * best, donors, generator, first=False))

    def _most_promising(
        self, image: int, reach: float, best: Tensor, donors: np.ndarray, generator: torch.Generator, *, first: bool
    ) -> np.ndarray:
        place = int(self._scene.places(np.array([image])))
        original = self._scene.originals[place]
        downhill = self._boundary.downhill(place).view(-1, *self._small_hints.shape[1:])
        downhill = interpolate(downhill, original.shape[1:], mode="bilinear")
        leads = torch.cat([torch.from_numpy(donors) - original, downhill, self._hints[place, None]])
        pool = propose(best, self._borrow(place, generator), leads, generator)
        pool = fit_in_range(pool, original, reach, self._geometry)
        if first:
            pool = torch.cat([pool, best])
        length = self._geometry.length(pool.flatten(1))[:, None]
        if reach >= self._aims[image] > 0:  # any radius within the aim counts alike
            radii, worth = length.clamp(max=reach), torch.ones(1)
        else:
            radii = length.clamp(max=reach) * _SHARES
            if spending.counts_levels(self._history):
                radii = (255 * radii).floor().clamp(min=1) / 255
            worth = reach - radii
        rays = Rays.of(torch.full((len(pool),), place), pool, self._small_hints)
        gain = self._boundary.chance(rays, radii) * worth
        ray, share = divmod(int(gain.where(length > 0, -1).argmax()), radii.shape[1])
        return (pool[ray] * radii[ray, share] / length[ray].clamp(min=1e-20)).numpy()

    def _borrow(self, place: int, generator: torch.Generator) -> Tensor:
        """Other images' best changes, drawn in favour of small ones and of similar images."""
        scene = self._scene
        alike = self._likeness(torch.tensor([place]), torch.arange(len(scene.images)))[0]
        weights = (alike + 0.02) / scene.best_norm.clamp(min=1e-3)
        weights[place] = 0
        return scene.best[torch.multinomial(weights + 1e-12, self._borrowed, replacement=True, generator=generator)]
