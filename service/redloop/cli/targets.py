"""`redloop target`."""

import threading
from contextlib import suppress
from typing import Annotated

import typer

from redloop.cli.campaign_file import change_flags, read_settings, run_spec, target_flags, target_settings
from redloop.cli.check_report import print_check
from redloop.cli.flags import Flags, flags_from, in_flags
from redloop.cli.local import functions
from redloop.cli.local.connecting import connect, is_local_model, local_target
from redloop.cli.local.run import Source
from redloop.cli.local.waiting import when_the_gate_opens
from redloop.cli.reading import images_at
from redloop.cli.remote.connection import AsJson, group, print_rows, server
from redloop.durations import format_duration
from redloop.errors import BadInput, as_bad_input
from redloop.resources import datasets
from redloop.resources import targets as registry
from redloop.resources.checks import check_target
from redloop.schemas.fields import http_url
from redloop.schemas.inputs import Reading
from redloop.schemas.runs import RunSpec
from redloop.schemas.targets import NewTarget, TargetChange, TargetSpec
from redloop.settings import Settings
from redloop.store import Store
from redloop_models.core.criteria.threshold import ThresholdOptions
from redloop_workers.model_sources import is_code

app = group("Check a target, or manage those of a server.")


@app.command()
@target_flags
@flags_from(RunSpec, into="reading", skip=RunSpec.model_fields.keys() - {*Reading.model_fields, "annotations"})
@flags_from(ThresholdOptions, into="criterion")
def check(source: Source, reading: Flags, criterion: Flags, target: Flags) -> None:
    """Ask about a few clean images, and show what was understood. Exits 1 or 2 if a campaign would not work."""
    settings, spec = Settings(), run_spec(source, reading | criterion, target)
    with connect(settings, spec.target) as connection:
        images, store = images_at(spec.images, spec, spec.annotations), Store(settings)
        dataset = datasets.find_or_add(store, spec.images.absolute().name, images)
        registered = registry.find_or_register(store, connection.target, transient=connection.transient)
        result = when_the_gate_opens(lambda: check_target(store, registered.id, dataset.id, threshold=spec.threshold))
    result.findings = [in_flags(finding) for finding in result.findings]
    raise typer.Exit(print_check(result))


@app.command()
@target_flags
def add(name: str, target: Flags) -> None:
    """Register a target on the server, with the key in REDLOOP_TARGET_KEY or the curl line. Prints its id."""
    new = NewTarget.model_validate({"name": name, "key": Settings().target_key} | target_settings({}, target))
    print(server().create_target(new).id)


@app.command()
@change_flags
def change(
    target_id: Annotated[int, typer.Argument(metavar="TARGET")],
    wanted: Flags,
    new_key: Annotated[bool, typer.Option("--new-key", help="From REDLOOP_TARGET_KEY")] = False,
    unset: Annotated[
        list[str] | None, typer.Option(metavar="SETTING", help="Put a setting back to its default")
    ] = None,
) -> None:
    """Change any setting of a target. A new address needs the key again."""
    key = Settings().target_key if new_key else None
    if new_key and key is None:
        raise BadInput("put the new key in REDLOOP_TARGET_KEY")
    names = [name.replace("-", "_") for name in unset or []]
    if complaint := TargetSpec.unknown_key(names):
        raise BadInput(f"--unset: {complaint}")
    defaults = {name: TargetSpec.model_fields[name].get_default() for name in names}
    server().change_target(target_id, TargetChange.model_validate({"key": key} | defaults | read_settings(wanted)))


@app.command()
def reopen(
    target_id: Annotated[int | None, typer.Argument(metavar="[TARGET]", help="A target's id on the server")] = None,
    url: Annotated[str | None, typer.Option("--target", help="The address that `redloop run` calls from here")] = None,
) -> None:
    """End a wait that came from a mistyped limit or an implausible Retry-After. The limits still hold."""
    if target_id is not None and url is None:
        print(f"The next query may leave in {format_duration(server().reopen_target(target_id).gate.opens_in)}.")
        return
    if target_id is not None or url is None:
        raise BadInput("give either a target's id on the server, or --target with its address")
    store = Store(Settings())
    with as_bad_input():
        targets = registry.on_server(
            store, f"http://127.0.0.1{functions.path_of(url)}" if is_code(url) else str(http_url(url))
        )
    if not targets:
        raise BadInput("no command on this machine has called that server")
    for target in targets:
        registry.reopen(store, target.id)
    print("The next query now waits only for its own command's limits, and for any plausible Retry-After.")


@app.command("list")
def list_(as_json: AsJson = False) -> None:
    """The server's targets."""
    print_rows(server().targets(), "id name spec.protocol spec.url spec.query_every has_key", as_json=as_json)


@app.command()
def delete(target: int) -> None:
    """Forget a target and its key."""
    server().delete_target(target)


@app.command()
@target_flags
def serve(target: Flags, port: Annotated[int, typer.Option(min=0, max=65535)] = 8900) -> None:
    """Serve a local model on loopback, so that a server on this machine can use it as a target."""
    given, key = target_settings({}, target), Settings().target_key
    if given.get("protocol") == functions.PROTOCOL:
        if key is None:
            raise BadInput("anybody on this machine could call the function; choose a key in REDLOOP_TARGET_KEY")
        with functions.function_target(given, key=key.get_secret_value(), port=port) as (served, _):
            _keep_serving(f"--target {served.url} --protocol raw, and your service's limits")
        return
    if not is_local_model(given["url"]):
        raise BadInput("--target must be a local model: timm/NAME, a Hugging Face model, FILE.onnx or FILE.py:NAME")
    with local_target(given, key=key.get_secret_value() if key else None, port=port) as connection:
        numbered = "Its replies only number the classes, so add --class-names if your labels are names."
        flags = f"--target {connection.target.url} --task local --no-submit --query-every 0"
        _keep_serving(flags, *[numbered] * bool(connection.target.class_names))


def _keep_serving(flags: str, *notes: str) -> None:
    print(f"Serving. Register it with: redloop target add NAME {flags}", *notes, sep="\n", flush=True)
    with suppress(KeyboardInterrupt):
        threading.Event().wait()
