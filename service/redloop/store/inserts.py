"""The one statement that SQLAlchemy spells differently for the two databases."""

from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import Session

from redloop.store.tables import Base


def insert_if_new(session: Session, table: type[Base], **values: object) -> None:
    insert = postgresql.insert if session.get_bind().dialect.name == "postgresql" else sqlite.insert
    session.execute(insert(table).values(**values).on_conflict_do_nothing())
