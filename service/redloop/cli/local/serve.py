"""`redloop serve`, `worker` and `migrate`."""

import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from importlib.util import find_spec
from typing import Annotated

import typer

from redloop.durations import parse_duration
from redloop.errors import BadInput
from redloop.resources import tokens, webhooks
from redloop.rounds.scheduler import Scheduler
from redloop.schemas.jobs import JobLane
from redloop.settings import Settings
from redloop.store import Store
from redloop_workers.local import worker_for_each_lane


def serve(
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    host: Annotated[str, typer.Option(help="Beyond loopback, put TLS in front")] = "127.0.0.1",
) -> None:
    """Serve the API and the dashboard, and drive every running campaign.

    With no settings it uses SQLite and workers of its own. With REDLOOP_DATABASE_URL and REDLOOP_BROKER_URL it uses
    Postgres and Celery, and any number may run.
    """
    import uvicorn

    from redloop.api import make_app

    settings = Settings()
    store = Store(settings)
    store.vault.fingerprint("")  # a wrong secret should stop the start, not the first query
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise BadInput(f"cannot listen on {host} port {port}: {error.strerror}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if first := tokens.issue_first(store):
        # Output that is no terminal ends up in a log.
        shown = f": {first.token}" if sys.stdout.isatty() else "."
        print(f"Made an admin token, kept in {settings.home / tokens.FIRST_TOKEN_FILE}{shown}")

    scheduler = Scheduler(store)
    readiness: dict[str, Callable[[], None]] = {"scheduler": scheduler.check}
    with ExitStack() as running, suppress(KeyboardInterrupt):
        if settings.broker_url is None:
            feed = running.enter_context(worker_for_each_lane(store))
        else:
            _require_celery()
            from redloop.queue.broker import Dispatcher

            dispatcher = Dispatcher(store)
            feed, readiness["broker"] = dispatcher.dispatch, dispatcher.check
        running.enter_context(scheduler.running(feed, partial(webhooks.announce_all, store)))
        print(f"Serving at http://{host}:{listener.getsockname()[1]}", flush=True)
        config = uvicorn.Config(make_app(store, readiness), log_level="warning", timeout_graceful_shutdown=10)
        uvicorn.Server(config).run([listener])


def worker(
    exit_when_idle: Annotated[str | None, typer.Option(metavar="TIME", help="Such as 20m; for batch systems")] = None,
    lane: Annotated[list[JobLane] | None, typer.Option(help="Take only these jobs. Repeatable. Default: all")] = None,
) -> None:
    """Start this machine's Celery workers: a process for each lane of jobs, on each GPU."""
    try:
        idle_seconds = None if exit_when_idle is None else parse_duration(exit_when_idle)
    except ValueError as error:
        raise BadInput(f"--exit-when-idle: {error}") from error
    _require_celery()
    from redloop_workers.machine import run_workers

    run_workers(Settings(), [each for each in JobLane if not lane or each in lane], idle_seconds)


def migrate() -> None:
    """Bring the database's schema up to date. Every other command does so too as it starts."""
    Store(Settings())
    print("The schema is up to date.")


def _require_celery() -> None:
    if not (find_spec("celery") and find_spec("redis")):
        raise BadInput("a broker needs Celery: install redloop with the extra 'cluster'")
