"""Engines for SQLite and Postgres that behave alike, and the schema's migrations."""

from contextlib import nullcontext
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, create_engine, event, func, make_url, select
from sqlalchemy.exc import ArgumentError

from redloop.errors import BadInput
from redloop.settings import Settings

_MIGRATION_LOCK = 0x7265646C


def make_engine(settings: Settings) -> Engine:
    if settings.database_url is None:
        return _sqlite(URL.create("sqlite", database=str(settings.home / "redloop.db")))
    try:
        url = make_url(settings.database_url.get_secret_value())
    except (ArgumentError, ValueError):
        url = None
    if url is not None and url.get_backend_name() == "sqlite":
        return _sqlite(url)
    if url is not None and url.get_backend_name() in ("postgres", "postgresql"):
        return _postgres(url, settings.lease)
    raise BadInput("REDLOOP_DATABASE_URL must look like postgresql://user:password@host/database")


def _postgres(url: URL, lease: float) -> Engine:
    # A frozen process must not keep its row locks for longer than it would keep a job.
    options = f"-c idle_in_transaction_session_timeout={int(max(lease, 10) * 1000)}"
    return create_engine(
        url.set(drivername="postgresql+psycopg"),
        connect_args={"options": options, "connect_timeout": 5, "tcp_user_timeout": 30_000},
        pool_pre_ping=True,
        max_overflow=20,
        hide_parameters=True,
    )


def _sqlite(url: URL) -> Engine:
    engine = create_engine(url, connect_args={"timeout": 60}, max_overflow=-1, hide_parameters=True)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.isolation_level = None  # `begin` below starts transactions, not the driver
        connection.execute("PRAGMA synchronous=FULL")
        connection.execute("PRAGMA foreign_keys=ON")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # SQLite has no FOR UPDATE, so a writer takes the whole database before it reads.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")

    return engine


def alembic_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "redloop_migrations:.")
    return config


def migrate(engine: Engine) -> None:
    """Bring the schema up to date. Any number of processes may try at once."""
    on_sqlite = engine.dialect.name == "sqlite"
    with FileLock(f"{engine.url.database}.lock") if on_sqlite else nullcontext(), engine.connect() as connection:
        if on_sqlite:
            driver: Any = connection.connection.driver_connection
            driver.execute("PRAGMA journal_mode=WAL")
            # Altering a table recreates it, and dropping the old one would cascade.
            driver.execute("PRAGMA foreign_keys=OFF")
        connection.detach()
        with connection.execution_options(writes=True).begin():
            if not on_sqlite:
                connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            config = alembic_config(connection)
            stored = MigrationContext.configure(connection).get_current_revision()
            if stored not in {None, *(step.revision for step in ScriptDirectory.from_config(config).walk_revisions())}:
                raise BadInput(f"the database has schema {stored}, from a newer redloop; upgrade redloop to open it")
            command.upgrade(config, "head")
