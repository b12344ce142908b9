"""Choose one candidate: propose directions, and take the ray and radius of greatest expected gain."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from redloop_models.solvers.geometry import lengths, unit
from redloop_models.strategies.history import History
from redloop_models.strategies.label_search.boundary import Boundary
from redloop_models.strategies.label_search.likeness import Likeness
from redloop_models.strategies.label_search.proposals import fit_in_range, propose
from redloop_models.strategies.label_search.rays import Rays, shrunk

_BORROWED = 10
_ANSWERS_BEFORE_FALLBACK = 5
_SHARES = torch.linspace(0.3, 0.98, 18)  # of the reach


class Chooser:
    def __init__(
        self, history: History, planned: Tensor, hints: Tensor, effort: float, heartbeat: Callable[[], None]
    ) -> None:
        self._history, self._hints, self._small_hints = history, hints, shrunk(hints)
        self._borrowed = max(2, round(_BORROWED * effort))
        self._classes = history.labels if history.goals is None else history.goals
        self._likeness = Likeness(history.originals, self._classes)
        self._boundary = Boundary(history, planned, self._likeness, self._small_hints, heartbeat)
        self._said = history.logits.nan_to_num(-torch.inf).argmax(1)
        self._thumbnails = shrunk(history.candidates, 8).flatten(1)

    def choose(self, image: int, reach: float, generator: torch.Generator, *, first: bool) -> Tensor:
        """A candidate within `reach`. Only an image's `first` slot may bisect or fall back, or all of them would."""
        original = self._history.originals[image]
        best = self._history.best[image, None] - original
        examples = self._nearest_examples(image)
        if first and len(examples) and self._overdue(image):
            return examples[0]

        downhill = self._boundary.downhill(image).view(-1, *self._small_hints.shape[1:])
        downhill = interpolate(downhill, original.shape[1:], mode="bilinear")
        leads = torch.cat([examples - original, downhill, self._hints[image, None]])
        pool = fit_in_range(propose(best, self._borrow(image, generator), leads, generator), original, reach)
        if first:
            pool = torch.cat([pool, best])
        length = lengths(pool)[:, None]
        radii = length.clamp(max=reach) * _SHARES
        rays = Rays.of(torch.full((len(pool),), image), pool, self._small_hints)
        gain = self._boundary.chance(rays, radii) * (reach - radii)
        ray, share = divmod(int(gain.where(length > 0, -1).argmax()), len(_SHARES))
        return original + unit(pool)[ray] * radii[ray, share]

    def _overdue(self, image: int) -> bool:
        history = self._history
        unpinned = history.overrides.epsilon[image].isnan()
        answers = (history.image == image).sum()
        return bool(history.best_norm[image].isinf() & unpinned & (answers >= _ANSWERS_BEFORE_FALLBACK))

    def _nearest_examples(self, image: int) -> Tensor:
        """Up to two answered images whose label would count as fooled for this one."""
        same = self._said == self._classes[image]
        rows = (~same if self._history.goals is None else same).nonzero().flatten()
        own = shrunk(self._history.originals[image, None], 8).flatten(1)
        return self._history.candidates[rows[(self._thumbnails[rows] - own).norm(dim=1).argsort()[:2]]]

    def _borrow(self, image: int, generator: torch.Generator) -> Tensor:
        """Other images' best changes, drawn in favour of small ones and of similar images."""
        history = self._history
        alike = self._likeness(torch.tensor([image]), torch.arange(len(history.originals)))[0]
        weights = (alike + 0.02) * (history.best_norm > 0) / history.best_norm.clamp(min=1e-3)
        weights[image] = 0
        lenders = torch.multinomial(weights + 1e-12, self._borrowed, replacement=True, generator=generator)
        return history.best[lenders] - history.originals[lenders]
