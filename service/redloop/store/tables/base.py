"""What all tables share."""

from enum import StrEnum
from typing import Annotated, Any, ClassVar

from sqlalchemy import (
    JSON,
    Double,
    Enum,
    MetaData,
    Table,
    Text,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from redloop.store.clock import now

Serial = Annotated[int, mapped_column(primary_key=True)]
Created = Annotated[float, mapped_column(default=now())]
Json = dict[str, Any]

# Otherwise SQLite gives a deleted row's id to the next one, and an old link would open something else.
NEVER_REUSE_IDS = {"sqlite_autoincrement": True}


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


def plain(mapped: type[Base]) -> Table:
    """For statements on many rows, which are several times quicker without the ORM."""
    return Base.metadata.tables[mapped.__tablename__]


class Installation(Base):
    """One row, by which a process tells that its blob store and secret belong with this database."""

    __tablename__ = "installation"

    id: Mapped[Serial]
    marker_blob: Mapped[str]
    secret_check: Mapped[str | None]
