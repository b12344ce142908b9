"""`redloop submit`."""

from pathlib import Path
from typing import Annotated

import typer

from redloop.cli.campaign_file import target_settings
from redloop.cli.flags import Flags, flags_from
from redloop.cli.local.connecting import remote_target
from redloop.cli.local.waiting import when_the_gate_opens
from redloop.outbox import outcomes
from redloop.resources import predictions
from redloop.resources import targets as registry
from redloop.schemas.access import Access
from redloop.schemas.states import Outcome
from redloop.schemas.targets import TargetSpec
from redloop.settings import Settings
from redloop.store import Store

_FOR_QUERIES = set(TargetSpec.model_fields) - {"url", "task", "submit_every", "timeout", *Access.model_fields}


@flags_from(TargetSpec, into="target", skip=_FOR_QUERIES, rename={"url": "target"})
def submit(table: Annotated[Path, typer.Argument(exists=True, dir_okay=False)], target: Flags) -> None:
    """Submit a CSV from `attribution predict` or `watermark predict`, once the cooldown allows."""
    predictions.check_table_size(table.stat().st_size)
    settings = Settings()
    wanted, store = remote_target(settings, target_settings({}, target)).target, Store(settings)
    registered = registry.find_or_register(store, wanted)
    call = when_the_gate_opens(lambda: predictions.submit_table(store, registered.id, table.read_bytes()))
    if call.outcome != Outcome.ANSWERED:
        typer.echo(f"It was not delivered: {call.detail}. {outcomes.advice(call)}".strip(), err=True)
        raise typer.Exit(1)
    print("Delivered." if call.remote_score is None else f"Delivered. The target scored it {call.remote_score}.")
