"""`redloop replay` and `redloop compare`: what can be done with a folder of results, on any machine."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from redloop.cli.campaign_file import target_flags, target_settings
from redloop.cli.flags import Flags, flags_from
from redloop.cli.local import launching
from redloop.cli.local.connecting import connect
from redloop.cli.local.run import run_campaign
from redloop.cli.progress import GATE_FAILED, print_comparison
from redloop.cli.reading import require_writable
from redloop.errors import BadInput
from redloop.reports import comparison
from redloop.reports.archive import Archive
from redloop.reports.report import comparison_html
from redloop.schemas.runs import RunSpec
from redloop.settings import Settings

ResultsFolder = Annotated[Path, typer.Argument(help="A folder that `redloop run` wrote, or its campaign.zip")]
DifferentAttacks = Annotated[
    bool, typer.Option("--different-attacks", help="Compare although the strategies or budgets differ")
]

_OWN_OPTIONS = {"name", "budget", "radii", "fail_under", "trust_labels", "webhook"}


@target_flags
@flags_from(RunSpec, into="options", skip=RunSpec.model_fields.keys() - _OWN_OPTIONS, rename={"radii": "radius"})
def replay(
    results: ResultsFolder,
    options: Flags,
    target: Flags,
    out: Annotated[Path, typer.Option(help="The folder for the new results")] = Path("replay-results"),
) -> None:
    """Send saved examples to a target, and write the usual results. It always asks afresh.

    The target's key, if it needs one, is read from REDLOOP_TARGET_KEY.
    """
    settings, given = Settings(), target_settings({}, target)
    with closing(Archive.at(results)) as saved, connect(settings, launching.replay_target(saved, given)) as connection:
        spec = launching.replay_spec(saved, results, connection, options | {"out": out})
        launching.clear_out(spec)
        run_campaign(settings, spec, launching.saved_images(saved), connection)


def compare(
    old: ResultsFolder,
    new: ResultsFolder,
    out: Annotated[Path, typer.Option(help="The page to write, or a folder for it")] = Path("comparison.html"),
    different_attacks: DifferentAttacks = False,
) -> None:
    """Tell whether the new model is worse than the old. Exits 3 if it is, beyond chance."""
    with closing(Archive.at(old)) as first, closing(Archive.at(new)) as second:
        try:
            outcome = comparison.compare(first.manifest, second.manifest, different_attacks=different_attacks)
        except comparison.UnequalAttacks as error:
            raise BadInput(f"{error}, or add --different-attacks") from error
        page = comparison_html(outcome, first, second)
    print_comparison(outcome)
    write_page(page, out)
    raise typer.Exit(GATE_FAILED if outcome.outcome == "worse" else 0)


def write_page(page: bytes, out: Path) -> None:
    path = out if out.suffix.lower() in (".html", ".htm") else out / "comparison.html"
    require_writable(path.parent)
    try:
        path.write_bytes(page)
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from error
    print(f"Wrote {path}")
