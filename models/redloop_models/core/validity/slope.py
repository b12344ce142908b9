"""The model's slope agrees that no small change fools it."""

import numpy as np

from redloop_models.core.threat_models import Distance
from redloop_models.core.validity.check import ValidityCheck, images
from redloop_models.core.validity.evidence import Evidence

# The estimate, as a share of the radius. It has a sampling error, and in L-infinity it is a third too high
# where the gradient is spread evenly over the pixels.
_INSIDE, _NEAR = {"l2": 1.2, "linf": 1.6}, 2.0
_BLIND = {"l2": 1, "linf": 1.5}  # with no slope, a search ends further above the truth in L-infinity
_LEAST_EFFICIENCY = 0.15  # the search's progress, as a share of what the slope says is there
_LINEAR_UP_TO, _LEAST_TRUST = 8 / 255, 0.27
# At a large radius in L-infinity, a hardened model's estimate is far under the truth.
_LEAST_INSIDE = {"l2": 0.33, "linf": 0.25}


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
        norm = evidence.threat_model.name
        inside = np.clip(_INSIDE[norm] * linear, _LEAST_INSIDE[norm], _INSIDE[norm])
        is_lost = (shares < _NEAR * trust) & (evidence.progress(radius) * shares < _LEAST_EFFICIENCY * trust)
        if evidence.white_box:  # it has the gradient itself, so the probes only show whether that misled it
            return is_lost
        slack = np.sqrt(evidence.values / np.maximum(evidence.count(evidence.is_candidate), 1)).clip(min=2)
        is_far = np.isfinite(evidence.broken_at) & (evidence.broken_at >= _BLIND[norm] * slack * radius)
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
