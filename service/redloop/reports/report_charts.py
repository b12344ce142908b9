"""Where a report's lines and ticks go, from 0 to 100. The template draws them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from redloop.schemas.campaigns import CurvePoint, RoundView

Item = TypeVar("Item")

_MOST_POINTS = 400


@dataclass
class Axis:
    values: list[float]
    at: Callable[[float], float]
    label: Callable[[float], str]

    @property
    def ticks(self) -> list[tuple[float, str]]:
        return [(round(self.at(value), 2), self.label(value)) for value in self.values]


@dataclass
class Chart:
    x: Axis
    y: Axis
    lines: list[list[tuple[float, float]]]
    dotted: bool = False  # at every point, and not only the last

    @property
    def placed(self) -> list[list[tuple[float, float]]]:
        """From the top left, as SVG counts."""
        return [[(round(self.x.at(x), 2), round(100 - self.y.at(y), 2)) for x, y in line] for line in self.lines]


def figure(value: float | None) -> str:
    if value is None:
        return "\N{EN DASH}"
    return np.format_float_positional(value, precision=4, fractional=False, trim="-")


def percent(share: float | None) -> str:
    return figure(None) if share is None else f"{round(100 * share, 1):g}%"


def spread(items: Sequence[Item], most: int) -> list[Item]:
    """Evenly spaced, with the first and the last."""
    return [items[round(place)] for place in np.linspace(0, len(items) - 1, min(len(items), most))]


def robustness_chart(curve: Sequence[CurvePoint]) -> Chart:
    x = _linear(curve[-1].norm if curve else 0)
    points, share = [(0.0, 0.0)], 0.0
    for point in spread(curve, _MOST_POINTS):
        points += [(point.norm, share), (point.norm, point.share_fooled)]
        share = point.share_fooled
    return Chart(x, _linear(1, label=percent), [[*points, (x.values[-1], share)]])


def score_chart(rounds: Sequence[RoundView]) -> Chart:
    points = [(float(each.number), each.score) for each in rounds if each.score is not None]
    scores = [score for _, score in points] or [0]
    is_wide = 0 < 10 * min(scores) < max(scores)
    y = _logarithmic(min(scores), max(scores)) if is_wide else _linear(max(scores))
    return Chart(_linear(rounds[-1].number if rounds else 1, least_step=1), y, [spread(points, _MOST_POINTS)])


def rate_chart(lines: Sequence[Sequence[tuple[float, float | None]]]) -> Chart:
    """Rates at the same rising strengths. An undefined one is left out."""
    strengths = [strength for strength, _ in lines[0]]
    x = Axis(strengths, lambda value: 100 * (value - strengths[0]) / (strengths[-1] - strengths[0]), figure)
    known = [[(strength, rate) for strength, rate in line if rate is not None] for line in lines]
    return Chart(x, _linear(1, label=percent), known, dotted=True)


def _linear(most: float, *, least_step: float = 0, label: Callable[[float], str] = figure) -> Axis:
    most = most or 1
    power = 10 ** math.floor(math.log10(most / 6))
    step = max(next(each * power for each in (1, 2, 5, 10) if 6 * each * power >= most), least_step)
    steps = math.ceil(most / step - 1e-9)
    return Axis([index * step for index in range(steps + 1)], lambda value: 100 * value / (steps * step), label)


def _logarithmic(least: float, most: float) -> Axis:
    low, high = math.floor(math.log10(least)), math.ceil(math.log10(most))
    ticks = [10.0**power for power in range(low, high + 1)]
    return Axis(ticks, lambda value: 100 * (math.log10(value) - low) / (high - low), figure)
