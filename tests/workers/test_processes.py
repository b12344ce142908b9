"""A laptop's workers, as `redloop serve` runs them."""

import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest
import torch

from redloop.client import NewCampaign, NewTarget
from redloop.resources import surrogates
from redloop.schemas.jobs import KINDS, JobLane
from redloop.store.tables import Campaign, Job
from redloop_workers.tasks import load_surrogate
from redloop_workers.worker import Worker
from support.driving import start_campaign, wait_for
from support.service import Server
from support.target import KEY, sample_images
from support.workers import hold_up_a_training, process_of, start_a_long_training


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


def test_a_round_and_an_upload_do_not_wait_for_a_training_run(tmp_path, mock, cleanup):
    server = Server(tmp_path / "home", lease=600)
    cleanup.callback(server.kill)
    api = server.client()
    training, process = hold_up_a_training(api, tmp_path)
    cleanup.callback(process.kill)

    pixels, labels = sample_images()
    np.savez(tmp_path / "images.npz", images=pixels, labels=labels)
    dataset = api.upload_dataset(tmp_path / "images.npz")
    target = api.create_target(NewTarget(name="mock", url=mock.url, task="task", key=KEY, query_every=0, submit=False))
    campaign = api.create_campaign(NewCampaign(dataset_id=dataset.id, target_id=target.id, rounds=2, strategy="random"))
    assert wait_for(lambda: api.campaign(campaign.id).state == "finished", pause=0.2)
    assert api.job(training.id).state == "running"


def test_a_job_out_of_time_is_tried_once_and_a_frozen_worker_is_replaced(tmp_path, cleanup):
    server = Server(tmp_path / "home", lease=2, job_timeout=1)
    cleanup.callback(server.kill)
    api = server.client()
    job = api.wait_for_job(start_a_long_training(api, tmp_path).id)
    assert (job.state, job.attempts) == ("failed", 1)
    assert "REDLOOP_JOB_TIMEOUT" in job.error

    def takes_rounds():
        return {each.name for each in api.workers(alive=True) if each.lane == "rounds"}

    (frozen,) = wait_for(takes_rounds, pause=0.5)
    process_of(frozen).suspend()
    assert wait_for(lambda: takes_rounds() - {frozen}, pause=0.5)


def queue_a_check(store):
    return surrogates.add(store, "timm/resnet18")


def test_work_that_outlives_its_job_has_its_process_replaced(laptop, monkeypatch):
    laptop.settings.lease = laptop.settings.job_timeout = 0.05
    reasons = []
    monkeypatch.setattr(load_surrogate, "run", lambda attempt: wait_for(lambda: reasons))
    queue_a_check(laptop)
    Worker(laptop, when_unfit=reasons.append).work()
    assert reasons == ["job 1 has ended, and its work goes on"]


def test_a_lasting_cuda_error_has_the_process_replaced_and_the_job_tried_again(laptop, monkeypatch):
    def fail(*_):
        raise torch.AcceleratorError("CUDA error: an illegal memory access was encountered\nSearch for...")

    monkeypatch.setattr(load_surrogate, "run", fail)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "synchronize", fail)
    reasons = []
    queue_a_check(laptop)
    Worker(laptop, when_unfit=reasons.append).work()
    assert reasons == ["its GPU has failed: CUDA error: an illegal memory access was encountered"]
    with laptop.read() as session:
        assert session.get(Job, 1).state == "queued"


def test_only_a_commands_own_worker_takes_a_campaign_with_a_surrogate_in_code(store, mock):
    campaign_id = start_campaign(store, mock)
    local = surrogates.add_local(store, "own.py:network", '{"source": "/own.py:network", "shape": [3, 8, 8]}')
    with store.write() as session:
        session.get(Campaign, campaign_id).surrogate_ids = [local]
        session.add(Job(kind="plan", payload={}, campaign_id=campaign_id))
    assert not Worker(store).work()
    assert not Worker(store, lane=JobLane.ROUNDS).work()
    assert Worker(store, only_campaign=campaign_id).work()


def test_a_worker_imports_no_large_library_until_a_job_needs_it():
    plan = KINDS["plan"].handler.partition(":")[0]
    code = f"""if True:
        import sys, redloop_workers.worker
        print(*{{"torch", "alembic", "celery"}} & set(sys.modules))
        import {plan}
        print(*{{"cv2", "sklearn", "pycocotools", "transformers"}} & set(sys.modules))
    """
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split() == []
