"""`redloop run`: a whole campaign, with no servers."""

from pathlib import Path
from typing import Annotated

import typer

from redloop.cli import reading
from redloop.cli.campaign_file import run_spec, target_flags
from redloop.cli.flags import Flags, flags_from, in_flags
from redloop.cli.local import launching
from redloop.cli.local.connecting import Connection, connect
from redloop.cli.progress import CampaignDisplay, describe_age, describe_cost, exit_status, print_verdict
from redloop.errors import Conflict, as_bad_input
from redloop.figures import figure, percent
from redloop.reports.files import write_all
from redloop.reports.results import Results
from redloop.resources import webhooks
from redloop.resources.fit import size_notice
from redloop.schemas.campaigns import CampaignView
from redloop.schemas.runs import RunSpec
from redloop.schemas.states import CampaignState
from redloop.schemas.verdicts import CampaignVerdict
from redloop.settings import Settings
from redloop.store import Store
from redloop_models.backbones.catalogue import download_notice
from redloop_models.images import ImageSet
from redloop_workers.local import LocalWorker

campaign_flags = flags_from(
    RunSpec, into="options", skip=("images", "target"), rename={"surrogates": "surrogate", "radii": "radius"}
)
Source = Annotated[Path, typer.Argument(metavar="IMAGES", help="A .pt, .npz, folder or zip; or a campaign's .toml")]

# The service's own messages name no flag or variable, since a browser has neither.
_MENDS = {
    "Check the key": "The command line reads it from REDLOOP_TARGET_KEY.",
    "If the labels are right": "For that, add --trust-labels.",
    "start another campaign": "The same command does that.",
    "Raise the rounds or the budget": "The same command with a higher --rounds or --budget goes on from here.",
}


@target_flags
@campaign_flags
def run(source: Source, options: Flags, target: Flags) -> None:
    """Run a campaign. The same command again resumes it, and with more rounds or budget continues it.

    The target's key, if it needs one, is read from REDLOOP_TARGET_KEY. With --fail-under it exits 3 if the
    model fails, and 1 if the result is inconclusive.
    """
    settings, spec = Settings(), run_spec(source, options, target)
    launching.clear_out(spec)
    with connect(settings, spec.target) as connection:
        run_campaign(settings, spec, reading.images_at(spec.images, spec, spec.annotations), connection)


def run_campaign(settings: Settings, spec: RunSpec, images: ImageSet, connection: Connection) -> None:
    if spec.webhook is None and settings.webhook is not None:
        spec = RunSpec.model_validate(dict(spec) | {"webhook": settings.webhook})
    members = launching.surrogates_for(spec, images, connection)
    reading.require_writable(spec.out)
    finds_backbones = spec.attack.finds_backbones and spec.confidence is None  # a detector's is not looked for
    with as_bad_input():
        notice = download_notice(images.shapes, given=bool(members)) if finds_backbones else None
    store = Store(settings)
    campaign_id = launching.find_or_create(store, spec, images, members, connection)
    cost, answered = launching.outlook(store, campaign_id)
    if cost is not None:
        size = None if connection.transient else size_notice(images.shapes, connection.target, images.__getitem__)
        print(describe_cost(cost), *filter(None, [notice, size]), sep="\n", flush=True)

    with LocalWorker(settings, only_campaign=campaign_id) as worker, CampaignDisplay() as progress:

        def watch(seen: CampaignView) -> None:
            progress.show(seen)
            worker.keep_alive()

        interrupted = launching.drive(store, campaign_id, watch)
    campaign = launching.view(store, campaign_id)
    try:
        if campaign.verdict is not None:
            is_old = campaign.answered == answered and connection.model is None
            written = write_all(results := Results(store, campaign_id, unheard=is_old and not spec.radii), spec.out)
            for each in results.kinds if spec.several_changes and campaign.verdict.outcome != "inconclusive" else ():
                print(
                    f"Accuracy up to {figure(each.limit)}{each.kind.unit} of {each.kind.name}: {percent(each.accuracy)}"
                )
            _print_figures(campaign, campaign.verdict)
            if is_old and campaign.measured_at:
                print(describe_age(campaign.measured_at, heard=bool(spec.radii)))
            print_verdict(campaign.verdict)
            print(f"Wrote {', '.join(written)} to {spec.out}")
    finally:
        webhooks.announce(store, campaign_id)
    if campaign.state == CampaignState.FAILED:
        raise Conflict(_with_mend(campaign.problem))
    if campaign.state == CampaignState.FINISHED and campaign.verdict is not None:
        raise typer.Exit(exit_status(campaign))
    resumable = campaign.state == CampaignState.PAUSED and cost and spec.attack.searches
    again = " The same command resumes it." if resumable else ""
    reason = "" if interrupted or not campaign.problem else f" {_with_mend(campaign.problem)}"
    typer.echo(f"The campaign is {campaign.state}.{reason}{'' if 'same command' in reason else again}", err=True)
    raise typer.Exit(130 if interrupted else 1 if campaign.queries else 2)


def _print_figures(campaign: CampaignView, verdict: CampaignVerdict) -> None:
    """With radii the score means little, since the budget did not go to the smallest changes."""
    if verdict.robust:
        return
    title = "Score" if campaign.state == CampaignState.FINISHED else "Score so far"
    title = f"Inconclusive {title.lower()}" if verdict.outcome == "inconclusive" and title == "Score" else title
    print(f"{title} {campaign.score:.6f}: {campaign.fooled} of {campaign.images} fooled in {campaign.queries} queries.")
    if campaign.already_wrong and (others := campaign.score_without_already_wrong) is not None:
        print(f"{campaign.already_wrong} needed no change and count as 0. Without them the score is {others:.6f}.")


def _with_mend(problem: str | None) -> str:
    return " ".join([in_flags(problem or ""), *(mend for words, mend in _MENDS.items() if words in (problem or ""))])
