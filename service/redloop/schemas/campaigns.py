"""A campaign, its images, its rounds and its calls."""

import math
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field, field_validator

from redloop.schemas.fields import Id, Name, RequestModel, ResponseModel, Seed
from redloop.schemas.states import Action, CampaignState, Outcome, Phase, RoundState
from redloop.schemas.targets import MAX_CLASSES, Output

Budget = Annotated[int, Field(ge=1, le=10_000, description="Every query counts, the clean one included")]
ClassIndex = Annotated[int, Field(ge=0, lt=MAX_CLASSES)]


class CampaignOptions(RequestModel):
    strategy: Literal["learned", "lock-and-ram"] = "learned"
    effort: float = Field(1, ge=0.05, le=100, description="Computation a round, as a multiple of the default")
    seed: Seed = 0
    eight_bit: bool | None = Field(None, description="Query 8-bit pixels. Default: when the images are picture files")
    goal: ClassIndex | Name | list[ClassIndex] | None = Field(
        None, description="Makes the campaign targeted: one class for all images, or one for each"
    )
    trust_labels: bool = Field(False, description="Go on even if the target gets most clean images wrong")


class NewCampaign(CampaignOptions):
    name: Name | None = None
    dataset_id: Id
    target_id: Id
    surrogate_ids: list[Id] = Field([], max_length=16)
    rounds: Budget = 24


class Extension(RequestModel):
    rounds: Budget = Field(description="The new total")


class Override(RequestModel):
    """Holds until it is replaced. A field that is null or left out goes back to the strategy."""

    phase: Phase | None = None
    epsilon: float | None = Field(None, gt=0, le=1e4, description="The largest L2 to try")
    kappa: float | None = Field(None, ge=0, le=1e4, description="The margin to ask of the surrogates")


class CampaignBrief(ResponseModel):
    id: int
    name: str
    state: CampaignState
    problem: str | None = Field(description="Why it stopped, or what is going wrong")
    score: float | None = Field(description="Mean L2 / sqrt(C*H*W), with 1 for an image that is not fooled")
    fooled: int
    images: int
    queries: int
    rounds: int = Field(description="The budget")
    sparkline: list[float] = Field(description="The score over the rounds, thinned to at most 24 points")
    round_state: RoundState | None = Field(description="Of the newest round")
    next_query_in: float | None = Field(description="Seconds until the gate opens; null when no query is to come")
    created_at: datetime


class CampaignView(CampaignBrief):
    dataset_id: int
    target_id: int
    target_name: str
    surrogate_ids: list[int]
    options: CampaignOptions
    shape: tuple[int, int, int] = Field(description="Channels, height, width")
    class_names: list[str] | None
    output: Output | None
    notes: list[str]
    phases: dict[Phase, int]
    already_wrong: int = Field(description="Images that needed no change, and so count with distance 0")
    score_without_already_wrong: float | None
    submitted_score: float | None
    next_submission_in: float | None = Field(description="Null when the target takes no submissions")
    progress: float | None = Field(description="Of the round being crafted, from 0 to 1")


class ImageView(ResponseModel):
    position: int = Field(description="In the input's order, from 0")
    image_id: int
    name: str
    label: int | None
    goal: int | None
    phase: Phase
    epsilon: float | None
    kappa: float | None
    fooled: bool
    already_wrong: bool
    l2: float | None = Field(description="Of the best example")
    distance: float | None = Field(description="l2 / sqrt(C*H*W)")
    clean_prediction: int | None
    prediction: int | None = Field(description="The target's class for the best example")
    best_round: int | None
    override: Override


class ImageRoundView(ResponseModel):
    """One image in one round. Where it had several slots, the reply is that of the most useful."""

    round: int
    phase: Phase
    epsilon: float | None
    kappa: float | None
    l2: float | None
    margin: float | None = Field(description="Above 0 when fooled")
    prediction: int | None
    fooled: bool | None
    best_l2: float | None
    logits: list[float | None] | None = Field(description="Null for a class that the target did not report")

    @field_validator("logits", mode="before")
    @classmethod
    def _without_nan(cls, logits: Iterable[float | None] | None) -> list[float | None] | None:
        return None if logits is None else [None if x is None or math.isnan(x) else float(x) for x in logits]


class RoundView(ResponseModel):
    number: int
    state: RoundState
    score: float | None
    fooled: int | None
    phases: dict[Phase, int] | None
    compute_seconds: float
    ready_at: datetime | None


class CallView(ResponseModel):
    id: int
    action: Action
    outcome: Outcome
    campaign_id: int | None
    target_id: int | None
    round: int | None = Field(description="Null for a check, a CSV or a query of a survival sweep")
    url: str
    request_sha256: str
    request_bytes: int
    sent_at: datetime
    finished_at: datetime | None
    status: int | None
    detail: str | None
    score: float | None = Field(description="Of a submission, by our count")
    remote_score: float | None = Field(description="Of a submission, by the target's")


class CurvePoint(ResponseModel):
    l2: float
    share_fooled: float


class CheckRequest(RequestModel):
    dataset_id: Id


class CheckView(ResponseModel):
    usable: bool = Field(description="Whether a campaign would work with these settings")
    findings: list[str]
    call: CallView
