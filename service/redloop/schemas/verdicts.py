"""What a team wants to know of a campaign: accuracy at given radii."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

ADJUSTABLE = object()
"""Marks an option that may change while a campaign stays the same campaign."""


def _fraction(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    top, _, bottom = value.partition("/")
    try:
        return float(top) / float(bottom or 1)
    except (ValueError, ZeroDivisionError):
        raise ValueError("write a radius like 0.3 or 8/255") from None


Radius = Annotated[
    float, Field(ge=0, le=1e4, allow_inf_nan=False), BeforeValidator(_fraction, json_schema_input_type=float | str)
]


class VerdictOptions(BaseModel):
    radii: Annotated[list[Radius], ADJUSTABLE] = Field(
        [], max_length=20, description="Report robust accuracy at this radius, such as 0.3 or 8/255. Repeatable"
    )
