"""The true positive rate at 1% false positives, and how far to trust it."""

from collections.abc import Sequence

import numpy as np
from sklearn.metrics import roc_auc_score, roc_curve

from redloop_models.core.outputs import class_key
from redloop_models.forensics.interface import PictureVerdict
from redloop_models.supervision import Summary

_RESAMPLES = 1000
_CURVE_POINTS = 200


def is_marked(label: str) -> bool:
    return class_key(label) != "clean"


def threshold(clean: np.ndarray) -> float:
    """The lowest score that at most 1% of these clean scores exceed."""
    rank = len(clean) - 1 - len(clean) // 100
    return float(np.partition(clean, rank)[rank])


def detection_rate(scores: np.ndarray, marked: np.ndarray) -> float:
    """TPR at 1% FPR. A marked picture that ties with the threshold is missed."""
    return float(np.mean(scores[marked] > threshold(scores[~marked])))


def summarise(truths: Sequence[str], verdicts: Sequence[PictureVerdict]) -> Summary:
    """Grade scored verdicts against their pictures' class folders."""
    if len(truths) != len(verdicts) or any(verdict.score is None for verdict in verdicts):
        raise ValueError("each truth needs one verdict with a score; leave out the pictures that could not be read")
    return summarise_scores(truths, np.array([verdict.score for verdict in verdicts]))


def summarise_scores(truths: Sequence[str], scores: np.ndarray) -> Summary:
    labels, marked = np.array(truths), np.array([is_marked(truth) for truth in truths], bool)
    if marked.all() or not marked.any():
        raise ValueError("TPR at 1% FPR needs both kinds of picture; put some in clean/ and some in watermark/")
    caught = scores > threshold(scores[~marked])
    return {
        "metric": "TPR at 1% FPR",
        "score": float(caught[marked].mean()),
        "interval": _interval(scores[~marked], scores[marked]),
        "auc": float(roc_auc_score(marked, scores)),
        "roc": _curve(scores, marked),
        "by_class": {str(label): float(caught[labels == label].mean()) for label in np.unique(labels[marked])},
        "images": len(scores),
    }


def _interval(clean: np.ndarray, marked: np.ndarray) -> list[float]:
    """95%. The threshold is resampled too, and Jeffreys' prior keeps a perfect sample from claiming certainty."""
    random = np.random.default_rng(0)
    hits = np.array([np.sum(marked > threshold(random.choice(clean, len(clean)))) for _ in range(_RESAMPLES)])
    low, high = np.quantile(random.beta(hits + 0.5, len(marked) - hits + 0.5), [0.025, 0.975])
    rate = np.mean(marked > threshold(clean))
    return [float(min(low, rate)), float(max(high, rate))]


def _curve(scores: np.ndarray, marked: np.ndarray) -> list[list[float]]:
    points = np.column_stack(roc_curve(marked, scores)[:2])
    if len(points) > _CURVE_POINTS:  # thin it least at low false positive rates, where the metric is read
        rates = np.geomspace(1e-4, 1, _CURVE_POINTS - 2)
        points = points[np.unique([0, *np.searchsorted(points[:, 0], [0, *rates], side="right") - 1])]
    return points.tolist()
