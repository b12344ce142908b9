"""The database's tables. Times are seconds since the epoch, on the database's clock."""

from enum import StrEnum
from typing import Annotated, Any, ClassVar

from sqlalchemy import JSON, BigInteger, Double, Enum, ForeignKey, Index, MetaData, Text, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, declared_attr, mapped_column, relationship

from redloop.schemas.campaigns import CampaignOptions, Override
from redloop.schemas.states import Action, CampaignState, JobState, Outcome, Phase, Role, RoundState
from redloop.schemas.targets import TargetSpec
from redloop.store.clock import now
from redloop.store.columns import Logits, Validated

Serial = Annotated[int, mapped_column(primary_key=True)]
Created = Annotated[float, mapped_column(default=now())]
Json = dict[str, Any]

# Otherwise SQLite gives a deleted row's id to the next one, and an old link would open something else.
_NEVER_REUSE_IDS = {"sqlite_autoincrement": True}


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map: ClassVar = {
        str: Text,
        float: Double,
        Json: JSON(none_as_null=True),
        StrEnum: Enum(StrEnum, native_enum=False, length=20, values_callable=lambda words: [*map(str, words)]),
    }


class Installation(Base):
    """One row, by which a process tells that its blob store and secret belong with this database."""

    __tablename__ = "installation"

    id: Mapped[Serial]
    marker_blob: Mapped[str]
    secret_check: Mapped[str | None]


class _ReadByAJob:
    """The command line checks its own inputs, so those have no job."""

    @declared_attr
    def job(cls) -> Mapped["Job | None"]:
        return relationship("Job", viewonly=True, uselist=False)

    @property
    def state(self) -> str:
        if self.job is None or self.job.state == JobState.DONE:
            return "ready"
        return "reading" if self.job.finished_at is None else "failed"

    @property
    def problem(self) -> str | None:
        return (self.job.error or "its job was cancelled") if self.job and self.state == "failed" else None


class Dataset(_ReadByAJob, Base):
    __tablename__ = "datasets"
    __table_args__ = _NEVER_REUSE_IDS

    id: Mapped[Serial]
    name: Mapped[str]
    folder: Mapped[str]
    created_at: Mapped[Created]

    # The rest is filled in once the images have been read.
    digest: Mapped[str | None] = mapped_column(index=True)
    pixels_blob: Mapped[str | None]
    count: Mapped[int] = mapped_column(default=0)
    shape: Mapped[list[int]] = mapped_column(JSON, default=list)
    labelled: Mapped[bool] = mapped_column(default=False)
    from_pictures: Mapped[bool] = mapped_column(default=False)
    notes: Mapped[list[str]] = mapped_column(JSON, default=list)
    catalogue: Mapped[Json] = mapped_column(default=dict, deferred=True)
    details: Mapped[Json | None]


class Surrogate(_ReadByAJob, Base):
    __tablename__ = "surrogates"
    __table_args__ = _NEVER_REUSE_IDS

    id: Mapped[Serial]
    name: Mapped[str]
    timm_name: Mapped[str | None]
    weights_blob: Mapped[str | None]
    source: Mapped[str | None]
    created_at: Mapped[Created]


class Target(Base):
    __tablename__ = "targets"
    __table_args__ = _NEVER_REUSE_IDS

    id: Mapped[Serial]
    name: Mapped[str]
    spec: Mapped[TargetSpec] = mapped_column(Validated(TargetSpec))
    sealed_key: Mapped[str | None]
    account: Mapped[str] = mapped_column(doc="Names the server and key whose limits apply")
    transient: Mapped[bool] = mapped_column(default=False, doc="A local model, served only while its command runs")
    created_at: Mapped[Created]

    @property
    def has_key(self) -> bool:
        return self.sealed_key is not None


class Gate(Base):
    __tablename__ = "gates"

    account: Mapped[str] = mapped_column(primary_key=True)
    action: Mapped[Action] = mapped_column(primary_key=True)
    held: Mapped[bool] = mapped_column(default=False, doc="A call is out")
    counted_from: Mapped[float] = mapped_column(default=0)
    opens_at: Mapped[float] = mapped_column(default=0)
    failures: Mapped[int] = mapped_column(default=0, doc="Calls in a row without an answer")


class Campaign(Base):
    __tablename__ = "campaigns"
    __table_args__ = _NEVER_REUSE_IDS

    id: Mapped[Serial]
    name: Mapped[str]
    folder: Mapped[str]
    fingerprint: Mapped[str | None] = mapped_column(unique=True, doc="How `redloop run` finds it again")
    dataset_id: Mapped[int] = mapped_column(ForeignKey("datasets.id"), index=True)
    target_id: Mapped[int] = mapped_column(ForeignKey("targets.id"), index=True)
    surrogate_ids: Mapped[list[int]] = mapped_column(JSON)
    options: Mapped[CampaignOptions] = mapped_column(Validated(CampaignOptions))
    notes: Mapped[list[str]] = mapped_column(JSON)
    created_at: Mapped[Created]

    state: Mapped[CampaignState] = mapped_column(default=CampaignState.RUNNING, index=True)
    problem: Mapped[str | None]
    rounds: Mapped[int]
    queries: Mapped[int] = mapped_column(default=0)
    newest_round: Mapped[int] = mapped_column(default=0)
    exhausted: Mapped[bool] = mapped_column(default=False, doc="The strategy has nothing left to try")
    output: Mapped[str | None]
    classes: Mapped[int | None]

    # Totals over the images, kept here so that a list of campaigns reads no other table's history.
    images: Mapped[int]
    score: Mapped[float | None]
    fooled: Mapped[int] = mapped_column(default=0)
    already_wrong: Mapped[int] = mapped_column(default=0)
    phases: Mapped[Json]
    sparkline: Mapped[list[float]] = mapped_column(JSON, default=list)
    submits: Mapped[bool] = mapped_column(doc="Until the target turns out to have no route for it")
    submitted_score: Mapped[float | None]
    submitted_at: Mapped[float] = mapped_column(default=0)

    dataset: Mapped[Dataset] = relationship(lazy="selectin")
    target: Mapped[Target] = relationship()


class Image(Base):
    """Where one image of a campaign stands now."""

    __tablename__ = "images"

    campaign_id: Mapped[int] = mapped_column(ForeignKey("campaigns.id", ondelete="CASCADE"), primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    image_id: Mapped[int] = mapped_column(BigInteger)
    name: Mapped[str]
    label: Mapped[int | None]
    goal: Mapped[int | None]
    clean_prediction: Mapped[int | None]

    phase: Mapped[Phase] = mapped_column(default=Phase.RAM)
    epsilon: Mapped[float | None]
    kappa: Mapped[float | None]
    override: Mapped[Override] = mapped_column(Validated(Override), default=Override())

    # The best example: the very bytes in one slot of one round's query.
    best_round: Mapped[int | None]
    best_slot: Mapped[int | None]
    l2: Mapped[float | None]
    distance: Mapped[float | None]
    prediction: Mapped[int | None]

    @property
    def fooled(self) -> bool:
        return self.l2 is not None

    @property
    def already_wrong(self) -> bool:
        return self.l2 == 0


class Round(Base):
    __tablename__ = "rounds"
    __table_args__ = (UniqueConstraint("campaign_id", "number"), _NEVER_REUSE_IDS)

    id: Mapped[Serial]
    campaign_id: Mapped[int] = mapped_column(ForeignKey("campaigns.id", ondelete="CASCADE"))
    number: Mapped[int]
    state: Mapped[RoundState] = mapped_column(default=RoundState.CRAFTING)
    compute_seconds: Mapped[float] = mapped_column(default=0)

    ready_at: Mapped[float | None]
    candidates_blob: Mapped[str | None]
    strategy_blob: Mapped[str | None]
    plan: Mapped[Json | None] = mapped_column(deferred=True, doc="A `loop.rounds.Offer`")

    logits: Mapped[Any] = mapped_column(Logits, nullable=True, deferred=True, doc="Slots x classes")
    verdicts: Mapped[list[bool | None]] = mapped_column(JSON, default=list, deferred=True, doc="None: no answer")
    score: Mapped[float | None]
    fooled: Mapped[int | None]
    phases: Mapped[Json | None]


class ImageRound(Base):
    __tablename__ = "image_rounds"

    campaign_id: Mapped[int] = mapped_column(ForeignKey("campaigns.id", ondelete="CASCADE"), primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    round: Mapped[int] = mapped_column(primary_key=True)
    phase: Mapped[Phase]
    epsilon: Mapped[float | None]
    kappa: Mapped[float | None]
    best_l2: Mapped[float | None]
    l2: Mapped[float | None]
    margin: Mapped[float | None]
    prediction: Mapped[int | None]
    fooled: Mapped[bool | None]
    logits: Mapped[Any] = mapped_column(Logits, nullable=True)


class Call(Base):
    """The audit log. A row is committed before its request leaves, and outlives its campaign and target."""

    __tablename__ = "calls"
    __table_args__ = (Index(None, "campaign_id", "action"), _NEVER_REUSE_IDS)

    id: Mapped[Serial]
    action: Mapped[Action]
    outcome: Mapped[Outcome] = mapped_column(default=Outcome.SENDING, index=True)
    campaign_id: Mapped[int | None] = mapped_column(ForeignKey("campaigns.id", ondelete="SET NULL"))
    target_id: Mapped[int | None] = mapped_column(ForeignKey("targets.id", ondelete="SET NULL"), index=True)
    round: Mapped[int | None]
    account: Mapped[str]
    cooldown: Mapped[float]
    url: Mapped[str]
    request_sha256: Mapped[str]
    request_bytes: Mapped[int] = mapped_column(BigInteger)
    reply_blob: Mapped[str] = mapped_column(doc="Named beforehand, so a reply is found even if its sender dies")
    sent_at: Mapped[float]
    deadline: Mapped[float]
    finished_at: Mapped[float | None]
    status: Mapped[int | None]
    detail: Mapped[str | None]
    score: Mapped[float | None]
    remote_score: Mapped[float | None]


class Job(Base):
    __tablename__ = "jobs"
    __table_args__ = _NEVER_REUSE_IDS

    id: Mapped[Serial]
    kind: Mapped[str]
    payload: Mapped[Json]
    campaign_id: Mapped[int | None] = mapped_column(ForeignKey("campaigns.id", ondelete="CASCADE"), index=True)
    round_id: Mapped[int | None] = mapped_column(ForeignKey("rounds.id", ondelete="SET NULL"), index=True)
    dataset_id: Mapped[int | None] = mapped_column(ForeignKey("datasets.id", ondelete="CASCADE"), index=True)
    surrogate_id: Mapped[int | None] = mapped_column(ForeignKey("surrogates.id", ondelete="CASCADE"), index=True)
    folder: Mapped[str | None] = mapped_column(doc="For the blobs of a job that a request started")
    created_at: Mapped[Created]

    state: Mapped[JobState] = mapped_column(default=JobState.QUEUED, index=True)
    attempts: Mapped[int] = mapped_column(default=0)
    attempt_token: Mapped[str | None]
    worker: Mapped[str | None]
    lease_until: Mapped[float | None]
    dispatched_at: Mapped[float | None] = mapped_column(doc="To the broker; while it waits, of its last query")
    started_at: Mapped[float | None]
    finished_at: Mapped[float | None]
    progress: Mapped[float] = mapped_column(default=0)
    error: Mapped[str | None]
    result: Mapped[Json | None]
    log: Mapped[str] = mapped_column(default="", deferred=True)

    @property
    def round(self) -> int | None:
        return self.payload.get("round")

    @property
    def thumbnails_blob(self) -> str:
        return f"{self.folder}/thumbnails"

    def example_blob(self, number: int) -> str:
        return f"{self.folder}/examples/{number}"


class SweepQuery(Base):
    """One query of a campaign's examples under transformations. Its answers outlive its job."""

    __tablename__ = "sweep_queries"

    id: Mapped[Serial]
    campaign_id: Mapped[int] = mapped_column(ForeignKey("campaigns.id", ondelete="CASCADE"), index=True)
    job_id: Mapped[int | None] = mapped_column(ForeignKey("jobs.id", ondelete="SET NULL"), index=True)
    call_id: Mapped[int | None] = mapped_column(ForeignKey("calls.id"), index=True)
    blob: Mapped[str]
    slots: Mapped[list[Any]] = mapped_column(JSON, doc="Each a `sweeps.Slot`")
    ranks: Mapped[list[int | None] | None] = mapped_column(JSON(none_as_null=True), doc="Of each slot's true class")


class File(Base):
    __tablename__ = "files"
    __table_args__ = _NEVER_REUSE_IDS

    id: Mapped[Serial]
    name: Mapped[str]
    blob: Mapped[str]
    bytes: Mapped[int] = mapped_column(BigInteger)
    holds: Mapped[str | None]
    job_id: Mapped[int | None] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), index=True)
    created_at: Mapped[Created]


class Verdict(Base):
    __tablename__ = "verdicts"

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    score: Mapped[float | None]
    label: Mapped[str | None]
    truth: Mapped[str | None]
    stage: Mapped[str | None]
    problem: Mapped[str | None]


class Worker(Base):
    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(primary_key=True)
    device: Mapped[str]
    lane: Mapped[str | None]
    only_campaign: Mapped[int | None] = mapped_column(doc="Set for the worker of one `redloop run`")
    started_at: Mapped[Created]
    seen_at: Mapped[float]


class Token(Base):
    __tablename__ = "tokens"
    __table_args__ = _NEVER_REUSE_IDS

    id: Mapped[Serial]
    name: Mapped[str]
    role: Mapped[Role]
    digest: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[Created]
    revoked_at: Mapped[float | None]


class BrowserSession(Base):
    __tablename__ = "browser_sessions"

    digest: Mapped[str] = mapped_column(primary_key=True)
    token_id: Mapped[int] = mapped_column(ForeignKey("tokens.id", ondelete="CASCADE"))
    expires_at: Mapped[float]
