"""What a team wants to know of a campaign: accuracy at given radii, and whether that is enough."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, SecretStr, model_validator

from redloop.schemas.fields import ResponseModel, http_url
from redloop_models.core.validity import Outcome

Tone = Literal["good", "bad", "warn", "plain"]

ADJUSTABLE = object()
"""Marks an option that may change while a campaign stays the same campaign."""


def _fraction(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    top, slash, bottom = value.partition("/")
    try:
        return float(top) / float(bottom if slash else 1)
    except (ValueError, ZeroDivisionError):
        raise ValueError("write a radius like 0.3 or 8/255") from None


def _share(value: Any) -> Any:
    try:
        share = float(value[:-1]) / 100 if isinstance(value, str) and value.endswith("%") else float(value)
    except (TypeError, ValueError, OverflowError):
        share = -1
    if not 0 <= share <= 1:
        raise ValueError("write a share from 0 to 1, like 0.6 or 60%")
    return share


def _callable(address: SecretStr) -> SecretStr:
    return SecretStr(str(http_url(address.get_secret_value())))


Webhook = Annotated[SecretStr, Field(max_length=2000), AfterValidator(_callable)]
Radius = Annotated[
    float, Field(ge=0, le=1e4, allow_inf_nan=False), BeforeValidator(_fraction, json_schema_input_type=float | str)
]
Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_share, json_schema_input_type=float | str)]


class VerdictOptions(BaseModel):
    radii: Annotated[list[Radius], ADJUSTABLE] = Field(
        [], max_length=20, description="Report robust accuracy at this radius, such as 0.3 or 8/255. Repeatable"
    )
    fail_under: Annotated[Share | None, ADJUSTABLE] = Field(
        None, description="The least robust accuracy that passes, at every radius, such as 0.6"
    )
    waive_slope: Annotated[bool, ADJUSTABLE] = Field(
        False, description="Ask only what so many queries can do: pass even if the model's slope says that it is weaker"
    )

    @model_validator(mode="after")
    def _gate_has_a_radius(self) -> Self:
        if self.fail_under is not None and not self.radii:
            raise ValueError("fail_under is a limit on robust accuracy, so give a radius too")
        return self

    def radii_shared_with(self, other: "VerdictOptions") -> list[float] | None:
        """None if both name radii, and share none. A search for the smallest change answers for any radius."""
        if self.radii and other.radii:
            return [radius for radius in dict.fromkeys(self.radii) if radius in other.radii] or None
        return list(dict.fromkeys(self.radii or other.radii))


class Accuracy(ResponseModel):
    accuracy: float = Field(description="A share of all the images")
    low: float = Field(description="With `high`, Wilson's 95% interval for other images like these")
    high: float
    standing: int = Field(description="The images that count")


class RobustAccuracy(Accuracy):
    """Of the images that are right when clean, and got no wrong answer within the radius."""

    radius: float
    label: str = Field(examples=["8/255"])
    levels: str | None = Field(description="The radius in levels of 255; null in L2 where the sizes are mixed")
    supported: int | None = Field(description="Of the images that count, those that no validity check doubts")
    rejected: bool = Field(description="A validity check failed, so the figure may be far too high")
    still_falling: bool | None = Field(description="In the last quarter of the rounds; null until it has finished")
    floor: float | None = Field(None, description="What a white-box campaign found at this radius")

    def is_below(self, bar: float) -> bool:
        return self.accuracy < bar - 1e-12  # 7% is not quite 0.07


class MedianChange(ResponseModel):
    norm: float
    levels: str


class WhiteBoxFloor(ResponseModel):
    """A white-box campaign beside a black-box one, on the same images and model."""

    campaign_id: int = Field(description="The other of the two")
    score: float = Field(description="The white box's")
    beaten: bool = Field(description="The black box did better, so the white-box figure is no floor")
    remark: str


class DetectionQuality(ResponseModel):
    """By pycocotools. At a radius, each image counts with the worst of its answers within it."""

    label: str = Field(examples=["clean", "at 8/255", "on the examples"])
    radius: float | None
    map: float = Field(description="Over IoUs from 0.5 to 0.95, of every box that the detector gave")
    recall: float = Field(description="At an IoU of 0.5, as a mean over the classes")
    confident_recall: float = Field(description="Likewise, of the boxes that reach the campaign's confidence")


class Detections(ResponseModel):
    qualities: list[DetectionQuality] = Field(description="The clean one first. The others are upper bounds")
    remark: str | None


class FailedCheckView(ResponseModel):
    name: str
    problem: str
    advice: str

    @property
    def sentence(self) -> str:
        return f"{self.problem[0].upper()}{self.problem[1:]}. {self.advice[0].upper()}{self.advice[1:]}."


class CampaignVerdict(ResponseModel):
    outcome: Outcome | None = Field(
        description="Null while it runs, or if there is no `fail_under` and no check failed"
    )
    failed_checks: list[FailedCheckView] = Field(description="The validity checks that reject its figures")
    sentences: tuple[str, str] = Field(description="What was found, and what to do next")
    caveat: str
    tone: Tone
    shortfall: str | None = Field(description="The failed checks' problems, or that it has not finished")
    passed: bool | None = Field(description="Null without `fail_under`. False if it is inconclusive")
    clean: Accuracy
    robust: list[RobustAccuracy] = Field(description="In the order of the radii")
    median_change: MedianChange | None = Field(description="Of the images that a change has fooled, within the radii")
    slope_estimate: MedianChange | None = Field(
        description="The median white-box distance that the model's slope implies, of the images that were not broken"
    )
    still_falling: bool | None = Field(description="Any robust accuracy, or without radii the score")
    white_box: WhiteBoxFloor | None
    detections: Detections | None = Field(description="Where the images are annotated, once the campaign has stopped")
