"""A campaign, its images, its rounds and its calls."""

import math
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, field_validator, model_validator

from redloop.schemas.fields import Id, Name, RequestModel, ResponseModel, Seed
from redloop.schemas.states import Action, CampaignState, Outcome, Owner, RoundState
from redloop.schemas.verdicts import ADJUSTABLE, CampaignVerdict, Radius, Share, VerdictOptions, Webhook
from redloop_models.core.image_state import Phase
from redloop_models.core.outputs import Output
from redloop_models.core.strategies import STRATEGIES, StrategyEntry, default_strategy
from redloop_models.core.target_types import CriterionOptions
from redloop_models.core.threat_models import CHANGES, DISTANCES, THREAT_MODELS, EverydayChange, ThreatModel

DEFAULT_ROUNDS = 24
ROUNDS_A_DIRECTION = 7  # by default, where several kinds of change share a campaign

# The registries' names, for flags, forms and the API's description.
StrategyName: Any = Literal[tuple(STRATEGIES)]
NormName: Any = Literal[tuple(DISTANCES)]
ChangeName: Any = Literal[tuple(CHANGES)]

Budget = Annotated[int, Field(ge=1, le=10_000_000)]


class SearchOptions(BaseModel):
    strategy: StrategyName = "learned"
    effort: Annotated[float, ADJUSTABLE] = Field(
        1, ge=0.05, le=100, description="Computation a round, as a multiple of the default"
    )
    seed: Seed = 0
    eight_bit: bool | None = Field(None, description="Query 8-bit pixels. Default: when the images are picture files")
    norm: NormName = Field("l2", description="How a change is measured")
    change: ChangeName | None = Field(
        None, description="Search an everyday change, or all of them, in place of any change within a norm"
    )

    @property
    def threat_model(self) -> ThreatModel:
        return THREAT_MODELS[self.change or self.norm]

    @property
    def attack(self) -> StrategyEntry:
        return STRATEGIES[self.strategy]

    @property
    def several_changes(self) -> EverydayChange | None:
        model = self.threat_model
        return model if isinstance(model, EverydayChange) and len(model.kinds) > 1 else None


class CampaignOptions(VerdictOptions, CriterionOptions, SearchOptions, RequestModel):
    trust_labels: Annotated[bool, ADJUSTABLE] = Field(
        False, description="Go on even if the target gets most clean images wrong"
    )

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_a_change(cls, given: Any) -> Any:
        if not isinstance(given, dict) or (model := CHANGES.get(str(given.get("change")))) is None:
            return given
        if model.name == "everyday" and given.get("confidence") is not None:
            given = given | {"change": "everyday-in-place"}
        if given.get("strategy") in (None, cls.model_fields["strategy"].default):
            given = given | {"strategy": default_strategy(model)}
        is_several = isinstance(model, EverydayChange) and len(model.kinds) > 1
        return given | {"radii": [1]} if is_several and not given.get("radii") else given

    @model_validator(mode="after")
    def _fits_the_threat_model(self) -> Self:
        model, largest = self.threat_model, max(self.radii, default=0)
        if self.change and self.norm != SearchOptions.model_fields["norm"].default:
            raise ValueError(f"{model.title} has its own unit, so give a change or a norm, and not both")
        if not isinstance(model, self.attack.supports):
            raise ValueError(f"the strategy {self.strategy} cannot search {model.title}; leave the strategy out")
        if largest > model.largest and self.change:
            raise ValueError(
                f"the largest radius {model.phrase} is {model.largest:g}. {model.explanation.split('.')[0]}"
            )
        if largest > model.largest:
            raise ValueError(f"pixels run from 0 to 1, so a radius of {largest:g} is too large; write {largest:g}/255")
        return self

    @model_validator(mode="after")
    def _boxes_stay_in_place(self) -> Self:
        kinds = self.threat_model.kinds if isinstance(self.threat_model, EverydayChange) else ()
        if self.confidence is not None and any(kind.moves_objects for kind in kinds):
            raise ValueError("rotation, shift and zoom move a detector's boxes; choose another change, or everyday")
        return self

    @staticmethod
    def adjustable() -> set[str]:
        return {name for name, field in CampaignOptions.model_fields.items() if ADJUSTABLE in field.metadata}


class Spending(RequestModel):
    """Where both are given, both hold."""

    rounds: int | None = Field(
        None,
        ge=1,
        le=100_000,
        description=f"The most rounds, the clean one included. Default: {DEFAULT_ROUNDS}, unless there is a budget",
    )
    budget: Budget | None = Field(None, description="The most images to ask, the clean ones and the checks included")

    @property
    def most_rounds(self) -> int | None:
        return self.rounds or (None if self.budget else DEFAULT_ROUNDS)


class NewCampaign(Spending, CampaignOptions):
    name: Name | None = None
    dataset_id: Id
    target_id: Id
    surrogate_ids: list[Id] = Field([], max_length=16)
    start_from: Id | None = Field(None, description="A campaign on the same images, whose examples are asked first")
    webhook: Webhook | None = Field(
        None, description="An address to tell when it finishes, fails or pauses. For admins, and never shown again"
    )

    @property
    def most_rounds(self) -> int | None:
        if self.several_changes and not (self.rounds or self.budget):
            return ROUNDS_A_DIRECTION * len(self.several_changes.directions)
        return super().most_rounds

    @model_validator(mode="after")
    def _surrogates_are_used(self) -> Self:
        if self.surrogate_ids and not self.attack.takes_surrogates:
            raise ValueError(f"the search {self.threat_model.phrase} uses no surrogate")
        return self


class NewReplay(RequestModel):
    target_id: Id
    name: Name | None = None
    budget: Budget | None = Field(None, description="The most images to ask. Default: enough for a noisy target")


class Extension(Spending):
    """The new totals. One that is left out no longer holds."""

    @model_validator(mode="after")
    def _some_limit(self) -> Self:
        if self.rounds is None and self.budget is None:
            raise ValueError("give the new total, as rounds or as budget")
        return self


class CampaignChange(RequestModel):
    """What is left out stays."""

    submit: bool | None = Field(None, description="Whether to submit the best examples, where the target takes them")
    radii: list[Radius] | None = Field(None, max_length=20, description="At which to report robust accuracy")
    fail_under: Share | None = Field(None, description="The least robust accuracy that passes; null for no gate")
    waive_slope: bool | None = Field(None, description="Whether a pass may do without the slope check")


class Cost(ResponseModel):
    """At most, of what is still to come."""

    rounds: int
    pictures: int
    requests: int
    seconds: float = Field(description="The least time that the target's limits allow")
    quota_left: int | None


class Override(RequestModel):
    """Holds until it is replaced. A field that is null or left out goes back to the strategy."""

    phase: Phase | None = None
    epsilon: Radius | None = Field(
        None, gt=0, description="The largest change to try, in the campaign's norm, such as 0.3 or 8/255"
    )
    kappa: float | None = Field(None, ge=0, le=1e4, description="The margin to ask of the surrogates")


class CampaignBrief(ResponseModel):
    id: int
    name: str
    state: CampaignState
    problem: str | None = Field(description="Why it stopped, or what is going wrong")
    score: float | None = Field(description="The mean of the images' distances, with 1 for an image that has no entry")
    fooled: int
    images: int
    queries: int = Field(description="Requests spent")
    asked: int = Field(description="Images in those, the clean ones and the checks included")
    budget: int | None = Field(description="The most to ask")
    rounds_spent: int
    rounds: int = Field(description="In all, by the limit on rounds or by the budget")
    sparkline: list[float] = Field(description="The score over the rounds, thinned to at most 24 points")
    round_state: RoundState | None = Field(description="Of the newest round")
    out: int = Field(description="Its queries that have no reply yet")
    next_query_in: float | None = Field(description="Seconds until the gate opens; null when no query is to come")
    created_at: datetime


class CampaignView(CampaignBrief):
    dataset_id: int
    target_id: int
    target_name: str
    surrogate_ids: list[int]
    start_from: int | None = Field(description="The campaign whose examples it asked first, which may since have gone")
    most_rounds: int | None = Field(description="The limit on rounds, if there is one")
    options: CampaignOptions
    criterion: str = Field(description="What counts as success")
    threat_model: str = Field(description="What a size is measured in", examples=["L2", "rotation"])
    unit: str = Field(description="Follows a size. A norm has none", examples=["°"])
    methods: list[str] = Field(description="What has crafted its candidates")
    surrogates: list[str] = Field(description="The networks that those used")
    findings: dict[str, str | float] = Field(description="What the strategy has found out about the target")
    shape: tuple[int, int, int] | None = Field(description="Channels, height, width; null where the sizes are mixed")
    class_names: list[str] | None
    output: Output | None
    target_type: str | None = Field(description="What the replies are, unless class scores", examples=["boxes"])
    notes: list[str]
    phases: dict[Phase, int]
    answered: int = Field(description="Of those asked")
    measured_at: datetime | None = Field(description="When the last answer came")
    noisy: bool = Field(description="The target gives different answers to one picture")
    clean_answers: int = Field(description="Images whose clean picture has been answered")
    right: int = Field(description="Of those, the ones that the target gets right")
    already_wrong: int = Field(description="Images that needed no change, and so count with distance 0")
    substitutes: int = Field(
        description="Images whose entry is more a version of another class's picture than of its own"
    )
    at_goal: int = Field(description="Images whose own label is their goal")
    unconfirmed: int = Field(description="Images with a smaller example that does not count yet")
    score_without_already_wrong: float | None
    verdict: CampaignVerdict | None = Field(description="Null while there is no score")
    can_trust_labels: bool = Field(description="It failed on its labels, and can be resumed by trusting them")
    submits: bool
    submission_problem: str | None
    submitted_score: float | None
    remote_score: float | None = Field(description="What the target made of that submission")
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
    distance: float | None = Field(description="Its part of the score: L2 / sqrt(C*H*W), or L-infinity")
    clean_prediction: int | None
    prediction: int | None = Field(description="The target's class for the best example")
    best_round: int | None
    norm: float | None = Field(description="Of the best example's change, in the campaign's norm")
    change: str | None = Field(description="The best example's everyday change, in words")
    right: bool = Field(description="The target gets the clean image right")
    substitute: bool = Field(description="Its entry is more a version of another class's picture than of its own")
    at_goal: bool = Field(description="Its own label is its goal")
    unconfirmed_norm: float | None = Field(description="Of a smaller example that does not count yet")
    broken_at: float | None = Field(
        description="The least change with a wrong answer that no repeat has refuted. Robust accuracy counts by this"
    )
    shape: tuple[int, int, int] = Field(description="Channels, height, width")
    best_observation: int | None
    override: Override
    overridden_by: str | None = None


class ImageRoundView(ResponseModel):
    """One image in one round. Where it had several slots, the reply is that of the most useful."""

    round: int
    phase: Phase
    epsilon: float | None
    kappa: float | None
    norm: float | None = None
    margin: float | None = Field(None, description="Above 0 when fooled")
    prediction: int | None = None
    fooled: bool | None = Field(None, description="By this one answer")
    substitute: bool = False
    best_norm: float | None
    answer: str | None = Field(None, description="In words, where the target gives text, boxes or an embedding")
    logits: list[float | None] | None = Field(None, description="Null for a class that the target did not report")

    @field_validator("logits", mode="before")
    @classmethod
    def _without_nan(cls, logits: Iterable[float | None] | None) -> list[float | None] | None:
        return None if logits is None else [None if x is None or math.isnan(x) else float(x) for x in logits]


class RoundView(ResponseModel):
    number: int
    state: RoundState
    asked: int | None = Field(description="In the whole campaign, by this round's end")
    score: float | None
    fooled: int | None
    phases: dict[Phase, int] | None
    compute_seconds: float
    ready_at: datetime | None


class CallView(ResponseModel):
    id: int
    action: Action
    outcome: Outcome
    owner: Owner
    campaign_id: int | None
    campaign_name: str | None
    target_id: int | None
    round: int | None = Field(description="Null for a check, a CSV or a query of a survival sweep")
    pictures: int
    url: str
    request_sha256: str
    request_bytes: int
    sent_at: datetime
    finished_at: datetime | None
    status: int | None
    detail: str | None
    score: float | None = Field(description="Of a submission, by our count")
    remote_score: float | None = Field(description="Of a submission, by the target's")


class EventView(ResponseModel):
    id: int
    at: datetime
    by: str = Field(description="The token's name, or the command")
    text: str
    campaign_id: int | None
    target_id: int | None
    job_id: int | None


class CurvePoint(ResponseModel):
    norm: float
    share_fooled: float
