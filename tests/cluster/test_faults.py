"""Two replicas, two Celery workers and three campaigns on one key, through every fault that we know of."""

import io
import signal
import threading
from collections import Counter
from contextlib import suppress

import numpy as np
import psutil
import pytest
import redis

from redloop.client import NewCampaign, NewTarget, ServerError
from redloop.queue.jobs import MAX_ATTEMPTS
from support.driving import environment, wait_for
from support.servers import Postgres
from support.service import Process, Server
from support.target import KEY, sample_images, score_of

COOLDOWN = 0.3


class Cluster:
    def __init__(self, folder, postgres, redis_server, mock, started):
        self.folder, self.postgres, self.redis, self.mock, self.started = folder, postgres, redis_server, mock, started
        self.settings = {
            "database_url": postgres.new_database(),
            "broker_url": f"redis://127.0.0.1:{redis_server.port}/0",
            "blob_url": folder / "blobs",
            "lease": 5,
        }
        self.replicas = [self.replica(), self.replica()]
        self.workers = [self.worker(), self.worker()]
        self.api = [replica.client() for replica in self.replicas][-1]

    def replica(self):
        return self.started(Server(self.folder / "api", secret_key="shared by the replicas", **self.settings))

    def worker(self):
        lanes = ["--lane=rounds", "--lane=inputs"]
        return self.started(
            Process(["worker", *lanes], environment(self.folder / "worker", worker_device="cpu", **self.settings))
        )

    def soon(self, condition):
        def attempt():
            with suppress(ServerError):
                return condition()

        return wait_for(attempt, pause=0.1)

    def ended(self, campaign_id):
        self.soon(lambda: self.api.campaign(campaign_id).state != "running")
        return self.api.campaign(campaign_id)

    def goes_on(self):
        """Every campaign gets a round further than any that was already crafted."""
        before = self.soon(lambda: {each.id: each.queries for each in self.api.campaigns()})
        self.soon(lambda: all(each.queries >= before[each.id] + 2 for each in self.api.campaigns()))

    def freeze_a_worker_mid_job(self):
        def attempt():
            for job in self.api.jobs(state="running"):
                parent = psutil.Process(int(job.worker.split("-")[-2])).ppid()
                (worker,) = (each for each in self.workers if each.popen.pid == parent)
                worker.signal(signal.SIGSTOP)
                if (job := self.api.job(job.id)).state == "running" and job.progress < 1:
                    return worker, job
                worker.signal(signal.SIGCONT)
            return None

        return wait_for(attempt)

    def hold_a_query(self):
        """Returns once a query has arrived; it is answered when the returned event is set."""
        arrived, answer = threading.Event(), threading.Event()
        self.mock.script.append(lambda body: (arrived.set(), answer.wait(60), body)[-1])
        wait_for(arrived.is_set)
        return answer

    def calling_replica(self):
        port = self.mock.queries[-1].port
        connections = {each: psutil.Process(each.popen.pid).net_connections() for each in self.replicas}
        return next(each for each, own in connections.items() if port in [connection.laddr.port for connection in own])


@pytest.fixture
def cluster(tmp_path, redis_server, mock, started):
    postgres = Postgres()
    yield Cluster(tmp_path, postgres, redis_server, mock, started)
    postgres.close()


def test_no_fault_makes_a_call_early_or_twice_or_loses_a_reply(cluster, mock, tmp_path):
    limits = {"query_every": COOLDOWN, "submit_every": COOLDOWN, "timeout": 6}
    target = cluster.api.create_target(NewTarget(name="shared", url=mock.url, task="task", key=KEY, **limits))
    inputs = {}
    for seed in range(4):
        pixels, labels = sample_images(seed=seed)
        np.savez(tmp_path / "images.npz", images=pixels, labels=labels)
        inputs[cluster.api.upload_dataset(tmp_path / "images.npz").id] = (pixels, labels)
    *sound, doomed = inputs
    for dataset_id in sound:
        cluster.api.create_campaign(NewCampaign(dataset_id=dataset_id, target_id=target.id, rounds=1000, effort=0.2))
    cluster.soon(lambda: len(list(cluster.api.workers(alive=True))) == 4)
    cluster.goes_on()

    worker, job = cluster.freeze_a_worker_mid_job()
    worker.kill()
    cluster.workers[cluster.workers.index(worker)] = cluster.worker()
    cluster.soon(lambda: cluster.api.job(job.id).state == "done")
    assert cluster.api.job(job.id).attempts > job.attempts

    answer = cluster.hold_a_query()
    caller = cluster.calling_replica()
    caller.kill()
    answer.set()
    cluster.replicas.remove(caller)
    cluster.api = cluster.replicas[0].client()
    cluster.replicas.append(cluster.replica())
    cluster.soon(lambda: list(cluster.api.calls(action="query", outcome="unknown")))

    worker, job = cluster.freeze_a_worker_mid_job()
    cluster.soon(lambda: cluster.api.job(job.id).state == "done")
    taken_over = cluster.api.job(job.id)
    worker.signal(signal.SIGCONT)
    cluster.goes_on()
    assert taken_over.worker != job.worker
    assert cluster.api.job(job.id) == taken_over

    redis.Redis(port=cluster.redis.port).flushall()
    cluster.goes_on()
    cluster.redis.stop()
    cluster.soon(lambda: list(cluster.api.jobs(state="queued")))
    cluster.redis.start()
    cluster.goes_on()

    answer = cluster.hold_a_query()
    cluster.postgres.stop()
    stored = len(list(tmp_path.glob("blobs/calls/*/[!.]*")))
    answer.set()
    wait_for(lambda: len(list(tmp_path.glob("blobs/calls/*/[!.]*"))) > stored)
    with pytest.raises(ServerError, match="database is out of reach"):
        list(cluster.api.campaigns())
    cluster.postgres.start()
    cluster.goes_on()

    api = cluster.api
    for campaign in list(api.campaigns()):
        api.extend(campaign.id, api.pause(campaign.id).queries + 1)
        api.resume(campaign.id)
    finished = [cluster.ended(campaign.id) for campaign in api.campaigns()]
    queries = list(api.calls(action="query"))
    assert all(campaign.state == "finished" and campaign.queries == campaign.rounds for campaign in finished)
    assert len(mock.queries) == len(queries) == sum(campaign.rounds for campaign in finished)
    assert len({query.images.tobytes() for query in mock.queries}) == len(mock.queries)
    assert min(mock.shortest_gap(), mock.shortest_gap(mock.submissions)) >= COOLDOWN
    assert Counter(call.outcome for call in queries) == {"answered": len(queries) - 1, "unknown": 1}
    assert all(b"results" in api.reply(call.id) for call in queries if call.outcome == "answered")
    for campaign in finished:
        examples = np.load(io.BytesIO(api.export(campaign.id, "submission.npz")))["images"]
        assert (
            campaign.submitted_score
            == campaign.score
            == pytest.approx(score_of(examples, *inputs[campaign.dataset_id]))
        )

    for blob in tmp_path.glob("blobs/datasets/*/*"):
        if blob.is_file():
            blob.write_bytes(b"rot")
    crashed = cluster.ended(api.create_campaign(NewCampaign(dataset_id=doomed, target_id=target.id)).id)
    (job,) = api.jobs(campaign_id=crashed.id)
    assert (crashed.state, job.state, job.attempts) == ("paused", "failed", MAX_ATTEMPTS)
    assert job.error in crashed.problem
    assert "Traceback" in api.job(job.id).log
