"""`redloop attribution` and `redloop watermark`, on this machine."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

import typer

from redloop.cli.flags import Flags, flags_from
from redloop.cli.local.supervising import resumable, supervised
from redloop.cli.reading import require_writable
from redloop.cli.remote.connection import group
from redloop.errors import BadInput
from redloop.schemas.forensics import AttributionOptions, AutoencoderKind, Task, WatermarkOptions

if TYPE_CHECKING:
    from redloop_models.supervision import Summary

attribution = group("Tell which generator made each image.")
watermark = group("Detect invisible watermarks.")

Dataset = Annotated[Path, typer.Argument(exists=True, help="A folder or zip: [train/, val/] CLASS/ pictures")]
Images = Annotated[Path, typer.Argument(exists=True, help="A folder or zip of pictures")]
Model = Annotated[Path, typer.Argument(exists=True, help="What `train` wrote")]
ModelOut = Annotated[Path, typer.Option(help="The model's folder")]

_REASONS = {
    "confidence": "as no known class is likely enough",
    "distance": "as it is unlike its likeliest class",
    "compressed": "as it was compressed, and what is left names no class",
    "resized": "as it was resized, and what is left names no class",
    "degraded": "as it is compressed too hard to judge",
    "small": "as it is too small to judge",
}


@attribution.command("train")
@flags_from(AttributionOptions, into="given")
def train_attribution(
    dataset: Dataset,
    out: ModelOut,
    given: Flags,
    autoencoder: Annotated[
        list[str] | None,
        typer.Option(metavar="CLASS=KIND[:FILE]", help="A class's autoencoder: var, rar, taming or sd. Repeatable"),
    ] = None,
    extra: Annotated[
        Path | None, typer.Option(exists=True, help="More generated images, a folder for each class")
    ] = None,
    photos: Annotated[Path | None, typer.Option(exists=True, help="Photos to pass through each autoencoder")] = None,
) -> None:
    """Train the cascade. After a crash or Ctrl-C, the same command resumes."""
    options, sources = AttributionOptions.model_validate(given), [_autoencoder(each) for each in autoencoder or []]
    inputs = [dataset, extra, photos, *(path for _, _, path in sources)]
    with resumable(out, f"attribution {options!r} {autoencoder}", inputs) as supervisor:
        from redloop_workers import forensics

        summary = forensics.train_attribution(dataset, out, options, supervisor, extra, photos, sources)
    print(f"{_headline(summary)}, held out. Wrote {out}")
    for name, shares in summary["altered"].items():
        print(f"  {name}: {shares['right']:.0%} named rightly, {shares['wrong']:.0%} given to a wrong class")


@watermark.command("train")
@flags_from(WatermarkOptions, into="given")
def train_watermark(dataset: Dataset, out: ModelOut, given: Flags) -> None:
    """Train on a folder `clean` and any others, which are marked. After a crash or Ctrl-C, the same command resumes."""
    options = WatermarkOptions.model_validate(given)
    with resumable(out, f"watermark {options!r}", [dataset]) as supervisor:
        from redloop_workers import forensics

        summary = forensics.train_watermark(dataset, out, options, supervisor)
    print(f"{_headline(summary)}, held out. Wrote {out}")


def _add_scoring(app: typer.Typer, task: Task, table: Path) -> None:
    @app.command()
    def predict(
        model: Model, images: Images, out: Annotated[Path, typer.Option(help="The CSV to write")] = table
    ) -> None:
        """Write a CSV with a row for each picture. Exits 1 if any could not be read, and names those."""
        if out.is_dir():
            raise BadInput(f"--out must name a file, and {out} is a folder")
        require_writable(out.parent)
        from redloop_workers import forensics

        with supervised() as supervisor:
            summary = forensics.score(task, model, images, supervisor, table=out, labelled=False)
        print(f"Wrote {summary['images']} rows to {out}")
        _explain_outliers(summary)
        raise typer.Exit(bool(summary["unreadable"]))

    @app.command()
    def evaluate(
        model: Model,
        dataset: Dataset,
        out: Annotated[Path | None, typer.Option(help="A JSON file for all the figures")] = None,
    ) -> None:
        """Measure on labelled pictures: the test split if it has labels, or else val, or else all.

        Pictures that the model learnt from are left out.
        """
        if out is not None:
            require_writable(out.parent)
        from redloop_workers import forensics

        with supervised() as supervisor:
            summary = forensics.score(task, model, dataset, supervisor, table=None, labelled=True)
        print(_headline(summary))
        for name, figures in summary["by_class"].items():
            rates = figures if isinstance(figures, dict) else {"tpr": figures}
            known = (f"{rate.upper()} {value:.3f}" for rate, value in rates.items() if value is not None)
            print(f"  {name}: {', '.join(known)}")
        _explain_outliers(summary)
        if out is not None:
            out.write_text(json.dumps(summary, indent=2) + "\n")
        raise typer.Exit(bool(summary["unreadable"]))


_add_scoring(attribution, "attribution", Path("labels.csv"))
_add_scoring(watermark, "watermark", Path("scores.csv"))


def _headline(summary: "Summary") -> str:
    interval = " ({:.3f} to {:.3f})".format(*summary["interval"]) if "interval" in summary else ""
    return f"{summary['metric']}: {summary['score']:.3f}{interval} on {summary['images']} images"


def _explain_outliers(summary: "Summary") -> None:
    for stage, count in summary["outliers_by_stage"].items():
        print(f"  outlier, {_REASONS[stage]}: {count}")


def _autoencoder(text: str) -> tuple[AutoencoderKind, str, Path | None]:
    label, _, rest = text.partition("=")
    name, _, file = rest.partition(":")
    kind = next((each for each in get_args(AutoencoderKind) if each == name.lower()), None)
    if not label or kind is None:
        raise BadInput(
            f"--autoencoder {text}: write CLASS=KIND or CLASS=KIND:FILE, where KIND is var, rar, taming or sd"
        )
    if file and not Path(file).is_file():
        raise BadInput(f"--autoencoder {text}: there is no file {file}")
    return kind, label, Path(file) if file else None
