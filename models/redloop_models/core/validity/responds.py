"""The target's answers depend on the picture."""

from collections import Counter

import numpy as np

from redloop_models.core.validity.check import ValidityCheck, images
from redloop_models.core.validity.evidence import Evidence

_NEARLY_ALL, _SOME = 0.9, 0.1
_FEWEST_CHANGES = 2


class TellsImagesApart(ValidityCheck):
    """Nearly all images get one class, with much the same scores, and changes seldom get another.

    Embeddings and boxes are alike if one image's answer would pass for another's.
    """

    name = "tells-images-apart"

    def doubts(self, evidence: Evidence, radius: float | None) -> bool:
        classes = Counter(state.clean.answer.prediction for state in evidence.states if state.clean)
        if not classes or evidence.told_apart > _SOME or max(classes.values()) < _NEARLY_ALL * classes.total():
            return False
        low, middle, high = np.nanquantile(evidence.clean_margins, [0.25, 0.5, 0.75])
        is_alike = high - low <= max(_SOME * abs(middle), 3 * evidence.consistency.noise)
        return bool(is_alike and np.isfinite(evidence.broken_at).sum() <= _SOME * classes.total())

    def explain(self, evidence: Evidence, doubted: np.ndarray, radius: float | None) -> tuple[str, str]:
        if evidence.criterion.peaks_when_clean:
            return (
                "even different images count as alike, so it shows nothing that changed ones do",
                "check the layout, range and normalisation that the target takes, raise the similarity, "
                "and include images that differ",
            )
        return (
            "the target gives nearly every picture the same answer, changed or not",
            "check the layout, range and normalisation that it takes, and include images of several classes",
        )


class RespondsToChanges(ValidityCheck):
    """Changes to an image leave its scores exactly as they were, although other images' scores differ."""

    name = "responds-to-changes"

    def doubts(self, evidence: Evidence, radius: float | None) -> np.ndarray:
        tried = evidence.inside(radius) & (evidence.changes["norm"] > 0)
        is_flat = (evidence.count(tried) >= _FEWEST_CHANGES) & (evidence.count(tried & (evidence.moved > 0)) == 0)
        return is_flat & ~evidence.saturated

    def explain(self, evidence: Evidence, doubted: np.ndarray, radius: float | None) -> tuple[str, str]:
        return (
            f"the scores of {images(doubted)} did not move at all when the picture was changed",
            "turn off any cache in front of the model, and have it give its scores unrounded",
        )
