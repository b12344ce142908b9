"""Rows without the ORM, for the statements that every request runs. Through it, those take most of a request's time."""

from typing import Any, Generic, TypeVar, cast

from sqlalchemy import bindparam, select, update
from sqlalchemy.orm import Session

from redloop.store.tables.base import Base, plain

Row = TypeVar("Row", bound=Base)


class _Values:
    __slots__ = ("__dict__", "as_read")

    def __init__(self, values: dict[str, Any]) -> None:
        self.__dict__.update(values)
        self.as_read = values


class LightRows(Generic[Row]):
    """A row has the named columns, or all, and no relationship or property. The session does not know of it."""

    def __init__(self, mapped: type[Row], *names: str, lock: bool = False) -> None:
        table = plain(mapped)
        self._keys = [column.name for column in table.primary_key]
        self._names = [*self._keys, *names] if names else table.c.keys()
        by_key = [table.c[name] == bindparam(f"key_{name}") for name in self._keys]
        read = select(*(table.c[name] for name in self._names)).where(*by_key)
        self._read, self._write = read.with_for_update(key_share=True) if lock else read, update(table).where(*by_key)

    def get(self, session: Session, *key: object) -> Row | None:
        found = session.connection().execute(self._read, self._bound(key)).first()
        return None if found is None else cast(Row, _Values(dict(zip(self._names, found, strict=True))))

    def save(self, session: Session, row: Row) -> None:
        """Writes the columns that were given other values."""
        before, values = cast(_Values, row).as_read, vars(row)
        if changed := {name: values[name] for name in self._names if values[name] != before[name]}:
            session.connection().execute(self._write, changed | self._bound([before[name] for name in self._keys]))
            before.update(changed)

    def _bound(self, key: Any) -> dict[str, Any]:
        return {f"key_{name}": value for name, value in zip(self._keys, key, strict=True)}
