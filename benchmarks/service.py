"""The control plane: how soon a ready query leaves, how calls scale with stored campaigns, and its memory.

    python benchmarks/service.py              # SQLite
    python benchmarks/service.py --postgres   # starts its own

The stored campaigns go through the real gate, target and grading. Their candidates are noise, to save crafting time.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import httpx
import numpy as np
from sqlalchemy import insert, literal, select

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from redloop.outbox import calls, outcomes
from redloop.resources import campaigns
from redloop.rounds import departures, rounds
from redloop.settings import Settings
from redloop.store import Store, find
from redloop.store.tables import Call, Campaign, Image, ImageRound, Job, Round
from support.driving import start_campaign, wait_for
from support.servers import Postgres
from support.service import ADMIN_TOKEN, Server
from support.target import MockTarget, sample_images

IMAGES, ROUNDS, COOLDOWN = 100, 96, 1.5
PATHS = {
    "list": "campaigns",
    "detail": "campaigns/1",
    "images": "campaigns/1/images?limit=100",
    "history": "campaigns/1/images/7/history?limit=96",
    "rounds": "campaigns/1/rounds?limit=96",
    "jobs": "jobs",
    "audit": "calls",
}


def played_campaign(store, mock):
    pixels, labels = sample_images(IMAGES)
    campaign_id = start_campaign(store, mock, images=(pixels, labels), rounds=ROUNDS, target={"submit": False})
    generator = np.random.default_rng(0)
    for number in range(ROUNDS):
        sent = (pixels + generator.normal(0, 0.1 if number else 0, pixels.shape)).clip(0, 1).astype(np.float32)
        l2, ones = np.linalg.norm((sent - pixels).reshape(IMAGES, -1), axis=1).tolist(), [1] * IMAGES
        offer = rounds.Offer(positions=range(IMAGES), l2=l2, phases=["ram"] * IMAGES, epsilons=ones, kappas=ones)
        blob = store.blobs.put_array("campaigns/stored", sent)
        with store.write() as session:
            campaign = find(session, Campaign, campaign_id)
            rounds.open_next(session, campaign)
            current = rounds.newest(session, campaign)
            rounds.make_ready(current, offer, blob)
            session.scalars(select(Job).filter_by(round_id=current.id)).one().state = "done"
        outgoing = wait_for(lambda current=current: departures.begin_query(store, current.id), pause=0.005)
        calls.deliver(store, outgoing)
        outcomes.settle(store, outgoing.call.id)
    campaigns.pause(store, campaign_id)


def copy_first_campaign(store, copies):
    def copy(session, table, which, **changed):
        columns = [column for column in table.__table__.columns if column.name != "id"]
        values = [literal(changed[each.name]) if each.name in changed else each for each in columns]
        return session.scalars(
            insert(table).from_select(columns, select(*values).where(which)).returning(table.__table__.c[0])
        ).all()

    for _ in range(copies):
        with store.write() as session:
            (new_id,) = copy(session, Campaign, Campaign.id == 1)
            for table in (Image, Round, ImageRound, Job, Call):
                copy(session, table, table.campaign_id == 1, campaign_id=new_id)


def milliseconds(servers):
    """Medians, with the servers taking turns so that both meet the same load."""
    headers = {"Authorization": f"Bearer {ADMIN_TOKEN}"}
    clients = {count: httpx.Client(base_url=f"{each.url}/api/v1", headers=headers) for count, each in servers.items()}
    times = {name: {count: [] for count in servers} for name in PATHS}
    for _ in range(100):
        for name, path in PATHS.items():
            for count, client in clients.items():
                times[name][count].append(1000 * client.get(path).raise_for_status().elapsed.total_seconds())
    return {name: {n: round(statistics.median(each), 1) for n, each in own.items()} for name, own in times.items()}


def departure_delays(store, server, mock):
    """From the moment that the target's cooldown ends to the arrival of a query that was ready by then."""
    before, api = len(mock.queries), server.client()
    campaign_id = start_campaign(store, mock, images=sample_images(IMAGES), rounds=20, target={"query_every": COOLDOWN})
    api.wait(campaign_id)
    ended = {call.round: call.finished_at for call in api.calls(campaign_id=campaign_id, action="query")}
    in_time = [
        (each.ready_at - ended[each.number - 1]).total_seconds() < COOLDOWN
        for each in list(api.rounds(campaign_id))[1:]
    ]
    gaps = [later.at - earlier.at - COOLDOWN for earlier, later in pairwise(mock.queries[before:])]
    delays = [gap for gap, ready in zip(gaps, in_time, strict=True) if ready]
    return {"queries": len(delays), "median": round(statistics.median(delays), 3), "worst": round(max(delays), 3)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--postgres", action="store_true")
    args, mock, stores, servers = parser.parse_args(), MockTarget(), {}, {}
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        postgres = Postgres() if args.postgres else None
        if postgres:
            stack.callback(postgres.close)
        for count in (5, 50):
            settings = {"home": scratch / str(count)} | ({"database_url": postgres.new_database()} if postgres else {})
            stores[count] = Store(Settings(**settings))
            played_campaign(stores[count], mock)
            copy_first_campaign(stores[count], count - 1)
            servers[count] = Server(**settings)
            stack.callback(servers[count].kill)
            wait_for(lambda count=count: list(servers[count].client().workers()), pause=0.5)
        time.sleep(1)
        result = {"milliseconds_by_campaigns_stored": milliseconds(servers)}
        result["departure_delay_seconds"] = departure_delays(stores[50], servers[50], mock)
        for name in ("submission.npz", "report.html"):
            servers[50].client().export(1, name)
        status = Path(f"/proc/{servers[50].popen.pid}/status").read_text()
        result["api_peak_megabytes"] = int(status.partition("VmHWM:")[2].split()[0]) // 1024
        print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
