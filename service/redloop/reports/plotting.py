"""Where a chart's lines and ticks go in a report, in percent from the top left, as SVG counts."""

import math

from redloop.schemas.charts import Axis, Chart, Series


def along(value: float, axis: Axis) -> float:
    low, value, high = (math.log10(each) if axis.log else each for each in (axis.low, value, axis.high))
    return round(100 * (value - low) / (high - low), 2)


def placed(series: Series, chart: Chart) -> list[tuple[float, float]]:
    points = [(along(x, chart.x), round(100 - along(y, chart.y), 2)) for x, y in series.points]
    if not chart.stepped:
        return points
    ends = [*(x for x, _ in points[1:]), 100]
    return [corner for (x, y), end in zip(points, ends, strict=False) for corner in ((x, y), (end, y))]
