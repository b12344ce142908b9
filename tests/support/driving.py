"""The real loop in this process: a scheduler's ticks and a worker, in turn."""

import os
import subprocess
import sys
import time

from sqlalchemy import select

from redloop.resources import campaigns, datasets, views
from redloop.resources import targets as registry
from redloop.rounds.scheduler import Scheduler
from redloop.schemas.campaigns import NewCampaign
from redloop.schemas.targets import NewTarget
from redloop.store.tables import Call
from redloop_models.images import ImageSet
from redloop_workers.worker import Worker
from support.target import KEY, sample_images

PATIENCE = 180
REDLOOP = [sys.executable, "-m", "redloop"]


def start_campaign(store, mock, *, images=None, ids=None, target=None, rounds=3, **options):
    pixels, labels = images or sample_images()
    ids = ids or list(range(len(pixels)))
    labels = None if labels is None else [int(label) for label in labels]
    dataset = datasets.find_or_add(
        store, "images", ImageSet(pixels=pixels, ids=ids, names=[*map(str, ids)], labels=labels)
    )
    settings = {"name": "mock", "url": mock.url, "task": "task", "key": KEY, "query_every": 0, "submit_every": 0}
    registered = registry.register(store, NewTarget(**settings | (target or {})))
    options = {"effort": 0.05} | options
    return campaigns.create(
        store, NewCampaign(dataset_id=dataset.id, target_id=registered.id, rounds=rounds, **options)
    )


def view(store, campaign_id):
    with store.snapshot() as session:
        return views.campaign_view(session, campaign_id)


def calls_of(store, action="query"):
    with store.read() as session:
        return session.scalars(select(Call).filter_by(action=action).order_by(Call.id)).all()


def wait_for(condition, patience=PATIENCE, pause=0.02):
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
    return result


def drive(store, campaign_id, until=lambda campaign: campaign.state != "running", *, calls=True):
    """With `calls` off, nothing passes the gate."""
    scheduler, worker = Scheduler(store), Worker(store)
    if not calls:
        scheduler._serve = lambda *_: None

    def step():
        scheduler.tick()
        scheduler.drain()
        return until(view(store, campaign_id)) or (worker.work() and until(view(store, campaign_id)))

    wait_for(step, pause=0.005)
    return view(store, campaign_id)


def environment(home, **settings):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("REDLOOP_")}
    own = {f"REDLOOP_{name.upper()}": str(value) for name, value in ({"home": home} | settings).items()}
    return clean | own | {"OMP_NUM_THREADS": "1"}


def redloop(*arguments, home, cwd=None, **settings):
    return subprocess.run(
        [*REDLOOP, *map(str, arguments)],
        env=environment(home, **settings),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
