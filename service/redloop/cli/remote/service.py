"""`redloop dataset`, `file`, `job`, `token`, `workers` and `audit`: the rest of a server."""

import io
from pathlib import Path
from typing import Annotated

import typer
from pydantic import TypeAdapter

from redloop.cli.flags import Flags, flags_from
from redloop.cli.reading import require_writable
from redloop.cli.remote.connection import AsJson, Limit, group, print_rows, server
from redloop.resources import tokens
from redloop.schemas.inputs import UploadReading
from redloop.schemas.jobs import REQUEST
from redloop.schemas.service import NewToken
from redloop.schemas.states import JobState, Role
from redloop.settings import Settings
from redloop.store import Store
from redloop.store.blobs import write_whole

dataset = group("A server's data sets.")
file = group("What a server's jobs take and make.")
job = group("A server's jobs.")
token = group("Who may use a server.")


@dataset.command()
@flags_from(UploadReading, into="reading")
def upload(
    images: Annotated[Path, typer.Argument(exists=True, help="A .pt, .npz, folder or zip")], reading: Flags
) -> None:
    """Upload images and wait until a worker has read them. Prints the data set's id."""
    uploaded = server().upload_dataset(images, **UploadReading.model_validate(reading).model_dump())
    for note in uploaded.notes:
        typer.echo(note, err=True)
    print(uploaded.id)


@dataset.command("list")
def list_datasets(as_json: AsJson = False) -> None:
    """Newest first."""
    print_rows(server().datasets(), "id name state count shape labelled problem", as_json=as_json)


@dataset.command()
def delete(dataset: int) -> None:
    """Delete one that no campaign uses."""
    server().delete_dataset(dataset)


@file.command("upload")
def upload_file(path: Annotated[Path, typer.Argument(exists=True, help="A folder is zipped first")]) -> None:
    """Prints the file's id."""
    print(server().upload_file(path).id)


@file.command("list")
def list_files(job: int | None = None, as_json: AsJson = False) -> None:
    """Newest first."""
    print_rows(server().files(job_id=job), "id name holds bytes job_id created_at", as_json=as_json)


@file.command()
def download(file: int, out: Annotated[Path, typer.Option(dir_okay=False)]) -> None:
    """Fetch what a job made."""
    require_writable(out.parent)
    write_whole(out, io.BytesIO(server().download(file)))


@file.command("delete")
def delete_file(file: int) -> None:
    """Delete one that no unfinished job needs."""
    server().delete_file(file)


@job.command()
def start(
    kind: Annotated[str, typer.Argument(help="Such as dag, survival, watermark-train or attribution-predict")],
    images: Annotated[int, typer.Option(help="A file's id")],
    model: Annotated[str | None, typer.Option(help="A file's id, or a published model's name")] = None,
    options: Annotated[str, typer.Option(help='Further fields of the request, such as {"epochs": 3}')] = "{}",
) -> None:
    """Prints the job's id."""
    request = TypeAdapter(Flags).validate_json(options) | {"kind": kind, "images": images}
    print(server().start_job(REQUEST.validate_python(request | ({"model": model} if model else {}))).id)


@job.command("list")
def list_jobs(
    state: JobState | None = None, campaign: int | None = None, limit: Limit = 50, as_json: AsJson = False
) -> None:
    """Newest first."""
    columns = "id kind state campaign_id round attempts progress worker error"
    print_rows(server().jobs(state=state, campaign_id=campaign), columns, as_json=as_json, limit=limit)


@job.command()
def log(job: int) -> None:
    """Print a job's log."""
    print(server().job(job).log, end="")


@job.command()
def cancel(job: int) -> None:
    """Stop a job. If it is a round's, its campaign pauses."""
    server().cancel_job(job)


@token.command()
def create(
    name: str,
    role: Role = Role.VIEWER,
    local: Annotated[
        bool, typer.Option("--local", help="Write to the database directly: for a lost admin token")
    ] = False,
) -> None:
    """Print a new token. It is shown only now."""
    new = NewToken(name=name, role=role)
    print((tokens.issue(Store(Settings()), new) if local else server().create_token(name, role)).token)


@token.command("list")
def list_tokens(as_json: AsJson = False) -> None:
    """Newest first."""
    print_rows(server().tokens(), "id name role created_at revoked_at", as_json=as_json)


@token.command()
def revoke(token: int) -> None:
    """End a token and its browser sessions."""
    server().revoke_token(token)


def workers(as_json: AsJson = False) -> None:
    """List a server's workers."""
    print_rows(server().workers(), "name lane device alive job_id seen_at", as_json=as_json)


def audit(campaign: int | None = None, limit: Limit = 50, as_json: AsJson = False) -> None:
    """List a server's calls to targets, newest first."""
    columns = "id sent_at campaign_id round action outcome status url detail"
    print_rows(server().calls(campaign_id=campaign), columns, as_json=as_json, limit=limit)
