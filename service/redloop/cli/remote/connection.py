"""What the commands that drive a server share: the connection, and how rows are printed."""

import json
from collections.abc import Iterable
from datetime import datetime
from itertools import islice
from operator import attrgetter
from typing import Annotated

import httpx
import typer
from pydantic import BaseModel
from rich.console import Console
from rich.table import Table

from redloop.client import Client
from redloop.errors import BadInput
from redloop.resources.tokens import FIRST_TOKEN_FILE
from redloop.settings import Settings

AsJson = Annotated[bool, typer.Option("--json", help="Print every field, as JSON")]
Limit = Annotated[int, typer.Option(min=1, help="The most rows to print")]


def server() -> Client:
    """REDLOOP_SERVER with REDLOOP_TOKEN. On loopback, the first admin token of this home will do."""
    settings = Settings()
    if settings.token is not None:
        return Client(settings.server, settings.token.get_secret_value())
    own = settings.home / FIRST_TOKEN_FILE
    if httpx.URL(settings.server).host in ("127.0.0.1", "localhost", "::1") and own.exists():
        return Client(settings.server, own.read_text())
    raise BadInput(f"set REDLOOP_TOKEN to a token of the server at {settings.server} (REDLOOP_SERVER)")


def group(description: str) -> typer.Typer:
    return typer.Typer(no_args_is_help=True, help=description)


def print_rows(rows: Iterable[BaseModel], columns: str, *, as_json: bool, limit: int | None = None) -> None:
    shown = list(islice(rows, limit))
    if as_json:
        print(json.dumps([row.model_dump(mode="json") for row in shown], indent=2))
        return
    table = Table(*(name.rpartition(".")[2] for name in columns.split()), box=None, pad_edge=False)
    for row in shown:
        table.add_row(*(_cell(attrgetter(name)(row)) for name in columns.split()))
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 1000
    console.print(table if shown else "None.")


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
    return "-" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
