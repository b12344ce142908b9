"""`redloop run`: a whole campaign, with no servers."""

import hashlib
import time
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Annotated

import typer
from filelock import FileLock
from sqlalchemy import select

from redloop.cli import reading
from redloop.cli.campaign_file import run_spec
from redloop.cli.flags import Flags, flags_from
from redloop.cli.local.connecting import Connection, connect
from redloop.cli.progress import Progress
from redloop.errors import Conflict
from redloop.reports.files import write_all
from redloop.reports.results import Results
from redloop.resources import campaigns, datasets, surrogates, views
from redloop.resources import targets as registry
from redloop.rounds.scheduler import Scheduler
from redloop.schemas.campaigns import CampaignOptions, CampaignView, NewCampaign
from redloop.schemas.runs import RunSpec
from redloop.schemas.states import CampaignState
from redloop.schemas.targets import TargetSpec
from redloop.settings import Settings
from redloop.store import Store
from redloop.store.tables import Campaign
from redloop_models.images import ImageSet
from redloop_workers.local import LocalWorker

target_flags = flags_from(TargetSpec, into="target", rename={"url": "target"})
campaign_flags = flags_from(RunSpec, into="options", skip=("images", "target"), rename={"surrogates": "surrogate"})
Source = Annotated[Path, typer.Argument(metavar="IMAGES", help="A .pt, .npz, folder or zip; or a campaign's .toml")]


@target_flags
@campaign_flags
def run(source: Source, options: Flags, target: Flags) -> None:
    """Run a campaign. The same command again resumes it, and with more rounds continues it.

    The target's key, if it needs one, is read from REDLOOP_TARGET_KEY.
    """
    settings, spec = Settings(), run_spec(source, options, target)
    with connect(settings, spec.target) as connection:
        run_campaign(settings, spec, reading.images_at(spec.images, spec), connection)


def run_campaign(settings: Settings, spec: RunSpec, images: ImageSet, connection: Connection) -> None:
    members = reading.check_surrogates(spec.surrogates)
    reading.require_writable(spec.out)
    store = Store(settings)
    with FileLock(settings.home / "run.lock"):
        campaign_id = _find_or_create(store, spec, images, members, connection)

    interrupted = _drive(store, campaign_id)
    campaign = _view(store, campaign_id)
    if campaign.state == CampaignState.FAILED:
        raise Conflict(campaign.problem)
    if campaign.score is not None:
        written = write_all(Results(store, campaign_id), spec.out)
        print(
            f"Score {campaign.score:.6f}: {campaign.fooled} of {campaign.images} fooled in {campaign.queries} queries."
        )
        if campaign.already_wrong and (others := campaign.score_without_already_wrong) is not None:
            print(f"{campaign.already_wrong} needed no change and count as 0. Without them the score is {others:.6f}.")
        print(f"Wrote {', '.join(written)} to {spec.out}")
    if campaign.state == CampaignState.FINISHED and campaign.score is not None:
        return
    again = " The same command resumes it." if campaign.state == CampaignState.PAUSED else ""
    reason = "" if interrupted or not campaign.problem else f" {campaign.problem}"
    typer.echo(f"The campaign is {campaign.state}.{reason}{again}", err=True)
    raise typer.Exit(130 if interrupted else 1 if campaign.queries else 2)


def _find_or_create(
    store: Store, spec: RunSpec, images: ImageSet, members: list[tuple[str, Path | None]], connection: Connection
) -> int:
    dataset = datasets.find_or_add(store, spec.images.absolute().name or "images", images)
    target = registry.find_or_register(store, connection.target, transient=connection.transient)
    options = spec.model_dump(include=set(CampaignOptions.model_fields))
    options["eight_bit"] = connection.eight_bit or spec.eight_bit
    wanted = NewCampaign(**options, name=spec.name, dataset_id=dataset.id, target_id=target.id, rounds=spec.rounds)

    essence = spec.model_dump_json(include={"name", "strategy", "seed", "eight_bit", "goal"}, exclude_defaults=True)
    weights = [reading.file_digest(path) if path else name for name, path in members]
    fingerprint = hashlib.sha256(f"{dataset.digest} {connection.identity} {essence} {weights}".encode()).hexdigest()
    with store.read() as session:
        known = session.scalar(select(Campaign.id).filter_by(fingerprint=fingerprint))
    if known is not None:
        campaigns.take_up(store, known, wanted)
        return known
    for name, path in members:
        with path.open("rb") if path else nullcontext() as file:
            wanted.surrogate_ids.append(surrogates.add(store, name, file, check=False))
    return campaigns.create(store, wanted, fingerprint=fingerprint)


def _drive(store: Store, campaign_id: int) -> bool:
    """Until the campaign stops. True if the user stopped it."""
    scheduler = Scheduler(store, only_campaign=campaign_id)
    with LocalWorker(store.settings, only_campaign=campaign_id) as worker, Progress() as progress, scheduler.running():
        try:
            while progress.show(_view(store, campaign_id)).state == CampaignState.RUNNING:
                worker.keep_alive()
                time.sleep(0.25)
        except KeyboardInterrupt:
            return True
        finally:
            with suppress(Conflict):  # or a server on this home would go on spending queries
                campaigns.pause(store, campaign_id)
    return False


def _view(store: Store, campaign_id: int) -> CampaignView:
    with store.snapshot() as session:
        return views.campaign_view(session, campaign_id)
