"""Any change to the pixels, measured by a norm. The parameters are the wanted picture itself."""

from abc import abstractmethod

import numpy as np

from redloop_models.core.pictures import Medium, Picture, bands
from redloop_models.core.threat_models.threat_model import ThreatModel, within

_BISECTIONS = 10


class Distance(ThreatModel):
    @abstractmethod
    def measure(self, change: np.ndarray) -> float:
        """The norm of one image's change."""

    @abstractmethod
    def bound(self, change: np.ndarray, radius: float) -> np.ndarray:
        """The nearest change whose norm is at most `radius`."""

    @abstractmethod
    def reach(self, values: int) -> float:
        """How far a change of norm 1 can move a margin whose gradient has an L2 length of 1."""

    def apply(self, original: np.ndarray, parameters: np.ndarray, medium: Medium, limit: float) -> Picture:
        """Rounding can lengthen a change, so it is shortened until what is sent lies within the limit."""
        if not np.isfinite(parameters.sum()):
            parameters = np.where(np.isfinite(parameters), parameters, original)
        if not np.isfinite(limit):
            return medium.carry(parameters)
        change = parameters - original
        fitting, low, high, tried = None, 0.0, limit, limit
        for _ in range(_BISECTIONS):
            picture = medium.carry(original + self.bound(change, tried))
            if not within(self.size(original, picture), limit):
                high = tried
            elif tried == limit:
                return picture
            else:
                fitting, low = picture, tried
            tried = (low + high) / 2
        return fitting or medium.carry(original)

    def size(self, original: np.ndarray, picture: Picture) -> float:
        parts = [self.measure(picture.pixels[band] - original[band]) for band in bands(original)]
        return self.measure(np.array(parts))

    def scaled(self, original: np.ndarray, picture: Picture, factor: float) -> np.ndarray:
        return original + factor * (picture.pixels - original)


class L2(Distance):
    name, title, phrase, largest = "l2", "L2", "in L2", np.inf
    explanation = (
        "L2 is the length of the change, with pixels from 0 to 1. In levels of 255 it is the root mean square (RMS) "
        "of the change to each value. The score is the mean of L2 / √(C·H·W)"
    )

    def measure(self, change: np.ndarray) -> float:
        return float(np.sqrt(np.einsum("i,i", change.ravel(), change.ravel(), dtype=np.float64)))

    def bound(self, change: np.ndarray, radius: float) -> np.ndarray:
        length = self.measure(change)
        return change if length <= radius else change * (radius / length)

    def diagonal(self, values: int) -> float:
        return values**0.5

    def reach(self, values: int) -> float:
        return 1.0


class Linf(Distance):
    name, title, phrase, largest = "linf", "L-infinity", "in L-infinity", 1
    explanation = "L-infinity is the largest change to any value, with pixels from 0 to 1. The score is its mean"

    def measure(self, change: np.ndarray) -> float:
        return float(abs(max(change.max(), -change.min())))

    def bound(self, change: np.ndarray, radius: float) -> np.ndarray:
        return change.clip(-radius, radius)

    def diagonal(self, values: int) -> float:
        return 1.0

    def reach(self, values: int) -> float:
        return 0.6 * values**0.5  # the L1 length of a typical gradient
