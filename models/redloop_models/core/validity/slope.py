"""The model's slope agrees that no small change fools it."""

from typing import NamedTuple

import numpy as np

from redloop_models.core.threat_models import Distance
from redloop_models.core.validity.check import ValidityCheck, images
from redloop_models.core.validity.evidence import Evidence

_NEAR = 2.0  # the estimate, as a share of the radius
_LEAST_EFFICIENCY = 0.15  # the search's progress, as a share of what the slope says is there
_LINEAR_UP_TO, _LEAST_TRUST = 8 / 255, 0.27


class _Bounds(NamedTuple):
    inside: float  # the estimate, as a share of the radius; over 1 to allow for its sampling error
    least_inside: float  # the same at a large radius
    blind: float  # multiplies how far above the truth a search with no slope may end


# In L-infinity the estimate is a third too high where the gradient is spread evenly over the pixels,
# and far too low for a hardened model at a large radius.
_BOUNDS = {"l2": _Bounds(1.2, 0.33, 1), "linf": _Bounds(1.6, 0.25, 1.5)}


class Slope(ValidityCheck):
    """A search can miss a direction that is there. The slope tells of it without finding it.

    An image is doubted if its estimate lies inside the radius, or near it while the search got almost nowhere. A slope
    says less about a change that is far larger than its probes, so those bounds shrink for large radii.
    Where no slope shows, as with labels, q answers about d values find an example within about sqrt(d / q) of the
    least, so the one found must lie that many radii away.
    """

    name = "slope"
    applies_to = Distance
    tolerance = 0.25  # one image's estimate is rough
    needs_radius = True

    def doubts(self, evidence: Evidence, radius: float | None) -> np.ndarray:
        assert radius is not None
        shares = evidence.estimates / radius
        linear = _LINEAR_UP_TO * evidence.diagonals / radius
        trust = np.clip(linear, _LEAST_TRUST, 1)
        bounds = _BOUNDS[evidence.threat_model.name]
        inside = np.clip(bounds.inside * linear, bounds.least_inside, bounds.inside)
        is_lost = (shares < _NEAR * trust) & (evidence.progress(radius) * shares < _LEAST_EFFICIENCY * trust)
        if evidence.white_box:  # it has the gradient itself, so the probes only show whether that misled it
            return is_lost
        slack = np.sqrt(evidence.values / np.maximum(evidence.count(evidence.is_candidate), 1)).clip(min=2)
        is_far = np.isfinite(evidence.broken_at) & (evidence.broken_at >= bounds.blind * slack * radius)
        return np.where(np.isnan(shares), ~is_far, (shares < inside) | is_lost)

    def explain(self, evidence: Evidence, doubted: np.ndarray, radius: float | None) -> tuple[str, str]:
        waive = "or waive the slope check if you ask only what so many queries can do"
        if np.isnan(evidence.estimates[doubted]).mean() > 0.5:
            return (
                f"{images(doubted)} showed no slope, and no example far enough away to rule out a nearer one",
                f"raise the budget, have the target give its scores, use the white-box strategy, {waive}",
            )
        share = np.nanmedian(evidence.estimates[doubted]) / (radius or 1)
        return (
            f"the model's slope says that about {share:.2g} of the radius would fool {images(doubted)}, "
            "though the search did not find how",
            f"raise the budget, give a surrogate that is like the model, use the white-box strategy, {waive}",
        )
