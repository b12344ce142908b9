"""Who may use the service, and what they did."""

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from redloop.schemas.states import Role
from redloop.store.tables.base import NEVER_REUSE_IDS, Base, Created, Serial


class Token(Base):
    __tablename__ = "tokens"
    __table_args__ = NEVER_REUSE_IDS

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


class Event(Base):
    """What a person started or changed. It outlives the thing, so its ids are no foreign keys."""

    __tablename__ = "events"

    id: Mapped[Serial]
    at: Mapped[Created]
    by: Mapped[str]
    text: Mapped[str]
    campaign_id: Mapped[int | None] = mapped_column(index=True)
    target_id: Mapped[int | None]
    job_id: Mapped[int | None]
