"""`redloop surrogate`."""

import io
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import Progress

from redloop.cli.flags import Flags, flags_from
from redloop.cli.reading import images_at
from redloop.cli.remote.connection import AsJson, group, print_rows, server
from redloop.errors import BadInput, as_bad_input
from redloop.schemas.inputs import Reading
from redloop.store.blobs import write_whole

app = group("Networks that stand in for the target.")


@app.command()
@flags_from(Reading, into="reading")
def train(
    images: Annotated[Path, typer.Argument(help="Labelled images: a .pt, .npz, folder or zip")],
    reading: Flags,
    out: Annotated[Path, typer.Option(help="The file to write")] = Path("surrogate.safetensors"),
    architecture: str = "resnet18",
    epochs: Annotated[int, typer.Option(min=1)] = 15,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Train a surrogate at the images' own resolution, for --surrogate."""
    if out.is_dir() or not out.parent.is_dir():
        raise BadInput(f"--out must name a file in a folder that exists, which {out} does not")
    labelled = images_at(images, Reading.model_validate(reading))
    if labelled.labels is None:
        raise BadInput(f"{images} has no labels; add 'labels', a folder for each class or a labels.csv")
    import torch

    from redloop_models.surrogates import train_native

    with Progress(transient=True) as bar:
        task = bar.add_task("Training", total=1)
        with as_bad_input():
            weights = train_native(
                torch.from_numpy(labelled.pixels),
                torch.tensor(labelled.labels),
                architecture=architecture,
                epochs=epochs,
                seed=seed,
                progress=lambda share: bar.update(task, completed=share),
            )
    write_whole(out, io.BytesIO(weights))
    print(f"Wrote {out}. Use it with: redloop run ... --surrogate {out}")


@app.command()
def add(surrogate: Annotated[str, typer.Argument(help="A timm or Hugging Face name, or a file from `train`")]) -> None:
    """Add a surrogate to the server, and wait until a worker has loaded it. Prints its id."""
    print(server().add_surrogate(surrogate).id)


@app.command("list")
def list_(as_json: AsJson = False) -> None:
    """The server's surrogates."""
    print_rows(server().surrogates(), "id name state problem", as_json=as_json)


@app.command()
def delete(surrogate: int) -> None:
    """Delete one that no campaign on the server uses."""
    server().delete_surrogate(surrogate)
