"""The database's clock: the only one that every replica and worker agrees on."""

from typing import Any

from sqlalchemy import Double, select
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.orm import Session
from sqlalchemy.sql.functions import FunctionElement


class now(FunctionElement[float]):
    type = Double()
    inherit_cache = True


@compiles(now, "postgresql")
def _on_postgres(*_: Any, **__: Any) -> str:
    # Not now(), which stands still for a whole transaction.
    return "CAST(EXTRACT(EPOCH FROM clock_timestamp()) AS DOUBLE PRECISION)"


@compiles(now, "sqlite")
def _on_sqlite(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


_TIME = select(now())


def time_now(session: Session) -> float:
    return session.connection().execute(_TIME).scalar_one()
