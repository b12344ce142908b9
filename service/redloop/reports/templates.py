"""Fills in a report's template. Whatever is put in stays text."""

from datetime import UTC, datetime
from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined

from redloop.durations import format_duration
from redloop.figures import count, figure, levels, percent, plural
from redloop.reports.plotting import along, placed

_TEMPLATES = Environment(
    loader=PackageLoader("redloop.reports", "report_templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "figure": figure,
    "percent": percent,
    "duration": format_duration,
    "count": count,
    "plural": plural,
    "levels": levels,
    "along": along,
    "placed": placed,
    "moment": lambda moment: f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC",
}


def render(name: str, **context: object) -> bytes:
    page = _TEMPLATES.get_template(name).render(written_at=datetime.now(UTC), version=version("redloop"), **context)
    return page.encode()
