"""For an image that resists: blend it with a picture that the target puts elsewhere, and bisect toward the original."""

from functools import cached_property

import numpy as np

from redloop_models.core.history import History
from redloop_models.strategies import spending

_POOL = 256  # latest rows, and as many clean ones
_NEARLY_HALF = 0.49  # any further, and a blend is nearer to its donor than to its original
_TRIES_WITHOUT, _LAST_TURNS = 4, 3  # a blend comes after so many tries, or this near the end
_RECENT = 12
_ON_THE_LINE = 0.995  # cosine


class Donors:
    """A sample of the answered pictures, among which an image finds the nearest that would count as fooled."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._pixels: dict[tuple[int, ...], tuple[np.ndarray, np.ndarray]] = {}

    def nearest(self, image: int, count: int = 1) -> np.ndarray:
        """Their pixels, by how soon a straight line from the image's margin to theirs crosses zero. Maybe none."""
        history, original = self._history, self._history.original(image)
        places, pixels = self._of_shape(original.shape)
        margins = history.task.criterion.margins(self._scores[places], np.full(len(places), history.references[image]))
        records = history.rows[self._rows[places]]
        # A blend with a changed picture of the image's own class would not be recognised as a substitute.
        foreign = history.labels[records["image"]] != history.labels[image]
        fooling = np.flatnonzero(foreign & (margins > np.maximum(records["float_noise"], history.noise)))
        short = max(-history.rows["margin"][history.rows_of(image)[0]], 1e-9)
        distances = np.linalg.norm((pixels[fooling] - original).reshape(len(fooling), original.size), axis=1)
        crossings = distances * short / (short + margins[fooling])
        if history.labels_only:  # a changed picture is barely across the boundary, which a label does not show
            crossings *= 1 + (records["norm"][fooling] > 0)
        return pixels[fooling[crossings.argsort()[:count]]]

    @cached_property
    def _rows(self) -> np.ndarray:
        history = self._history
        images = np.flatnonzero(history.answered)
        sample = np.random.default_rng(history.rounds_spent).permutation(images)[:_POOL].tolist()
        clean = [rows[0] for rows in map(history.rows_of, sample) if len(rows)]
        rows = np.union1d(np.arange(max(len(history) - _POOL, 0), len(history)), np.array(clean, np.int64))
        return rows[history.rows["trusted"][rows]]

    @cached_property
    def _scores(self) -> np.ndarray:
        return self._history.scores(self._rows)

    def _of_shape(self, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        if shape not in self._pixels:
            history = self._history
            shapes = [tuple(history.task.shapes[image]) for image in history.rows["image"][self._rows].tolist()]
            places = np.flatnonzero([each == shape for each in shapes])
            pixels = np.array([history.candidate(row) for row in self._rows[places].tolist()], np.float32)
            self._pixels[shape] = places, pixels.reshape(-1, *shape)
        return self._pixels[shape]


def best_rows(history: History, images: int | slice | np.ndarray = slice(None)) -> np.ndarray:
    """Of the best example, or else of a substitute, which is shortened in the same way until it is one no longer."""
    return np.where(history.best_row[images] >= 0, history.best_row[images], history.substitute_row[images])


def best_change(history: History, image: int) -> np.ndarray:
    row, original = int(best_rows(history, image)), history.original(image)
    return np.zeros_like(original) if row < 0 else history.candidate(row) - original


def overdue(history: History, tries: np.ndarray, turns_left: float) -> np.ndarray:
    """N: for how many turns an image should have been fooled by now. Negative before that, or if it may not blend."""
    late = np.maximum(tries - _TRIES_WITHOUT, np.minimum(_LAST_TURNS - round(turns_left), tries))
    free = np.isinf(history.best_norm) & np.isnan(history.pinned_epsilon) & np.isinf(spending.aims(history))
    return np.where(free, late, -1)


def own_share(history: History, image: int, change: np.ndarray) -> np.ndarray:
    """As much of a change as leaves the picture a version of its own original."""
    original = history.original(image)
    for _ in range(8):
        pixels = (original + change).clip(0, 1)
        if not history.is_substitute(image, pixels, history.task.distance.measure(pixels - original)):
            break
        change = 0.85 * change
    return change


def blend(history: History, image: int, donor: np.ndarray, failures: int, turns_left: float) -> np.ndarray:
    """The change toward a donor: nearly halfway at first, and in the last turn. Each failure halves what is left."""
    change = donor - history.original(image)
    if not failures or is_last(turns_left):
        return own_share(history, image, _NEARLY_HALF * change)
    # Before the last turn it must be sure, so that the image has something to report.
    return change if is_last(turns_left - 1) else (1 - (1 - _NEARLY_HALF) / 2 ** min(failures, 8)) * change


def is_last(turns_left: float) -> bool:
    return turns_left < 1.5


def bisect(history: History, image: int, row: int) -> tuple[np.ndarray, float]:
    """A shorter change along one that fooled the target, and the share of it that is kept.

    It lies where the margins put the boundary, between the change and the longest failure along it.
    """
    original, records, rows = history.original(image), history.rows, history.rows_of(image)
    change, low, short = history.candidate(row) - original, 0.0, records["margin"][rows[0]]
    length = max(float(np.linalg.norm(change)), 1e-12)
    for other in rows[1:][-_RECENT:].tolist():
        tried = history.candidate(other) - original
        share = float(np.vdot(tried, change)) / length**2
        on_the_line = share * length > _ON_THE_LINE * np.linalg.norm(tried)
        if on_the_line and low < share < 1 and not history.fooled(np.array([other]))[0]:
            low, short = share, records["margin"][other]
    crossing = (history.clearance - short) / max(records["margin"][row] - short, 1e-9)
    share = low + (1 - low) * float(np.clip(crossing + 0.05, 0.3, 0.9))
    return share * change, share
