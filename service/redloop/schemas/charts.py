"""A chart as data. The report and the dashboard each draw it."""

from typing import Literal

from pydantic import Field

from redloop.schemas.fields import ResponseModel

NumberFormat = Literal["figure", "percent", "count"]


class Tick(ResponseModel):
    value: float
    label: str


class Axis(ResponseModel):
    label: str
    low: float
    high: float
    log: bool = False
    format: NumberFormat
    ticks: list[Tick]


class Series(ResponseModel):
    name: str
    tone: str = Field(description="first, second, third, fourth, or a phase")
    points: list[tuple[float, float]] = Field(description="In order of x, and at most 400")


class Chart(ResponseModel):
    name: str
    title: str
    about: str
    nothing: str = Field(description="What to show when no series has a point")
    stepped: bool = Field(False, description="Each value holds until the next point")
    stacked: bool = Field(False, description="Each series is a band on top of the one before")
    x: Axis
    y: Axis
    series: list[Series]
    marks: list[Tick] = Field([], description="Upright lines")
