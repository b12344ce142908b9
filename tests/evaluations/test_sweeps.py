"""A finished campaign's examples under the sweep, through the gate."""

import json
import subprocess

import numpy as np
import pytest

from redloop.errors import Conflict
from redloop.queue import jobs
from redloop.reports.results import Results
from redloop.resources import campaigns, files, sweeps
from redloop.rounds.scheduler import Scheduler
from redloop.schemas.evaluations import SurvivalCampaign, SweepOptions
from redloop.store.tables import Job
from redloop_workers.worker import Worker
from support.driving import REDLOOP, calls_of, drive, environment, redloop, start_campaign, wait_for
from support.target import FAULTS, fine, logits_of, sample_images, without_first_row

BRIGHTNESS = SweepOptions(transformations=["brightness"])


def easy_images():
    """Those near a boundary, so that six rounds are sure to fool them all."""
    pixels, labels = sample_images(100)
    second, first = np.sort(logits_of(pixels))[:, -2:].T
    nearest = np.argsort(first - second)[:8]
    return pixels[nearest], labels[nearest]


def finished_campaign(store, mock, **target):
    campaign = start_campaign(store, mock, images=easy_images(), rounds=6, target=target, ids=list(range(50, 58)))
    assert drive(store, campaign).fooled == 8
    return campaign


def cost(store, campaign):
    with store.snapshot() as session:
        return sweeps.cost(session, campaign, BRIGHTNESS)


def sweep(store, campaign, until=lambda job: job.finished_at):
    request = SurvivalCampaign(**dict(BRIGHTNESS), campaign_id=campaign, queries=cost(store, campaign).queries)
    job_id, scheduler, worker = sweeps.start(store, request), Scheduler(store), Worker(store)

    def step():
        scheduler.tick()
        scheduler.drain()
        worker.work()
        with store.read() as session:
            return job if until(job := session.get(Job, job_id)) else None

    return wait_for(step, pause=0.005)


def test_a_sweep_costs_what_it_said_keeps_the_cooldown_and_is_never_paid_twice(store, mock):
    campaign = finished_campaign(store, mock, query_every=0.1)
    before = Results(store, campaign)
    assert cost(store, campaign).queries == 4
    with pytest.raises(Conflict, match="costs 4 queries"):
        sweeps.start(store, SurvivalCampaign(**dict(BRIGHTNESS), campaign_id=campaign, queries=3))

    job = sweep(store, campaign)
    assert (job.state, job.result["queries"], len(mock.queries), len(calls_of(store))) == ("done", 4, 10, 10)
    assert mock.shortest_gap() >= 0.1
    for row, seen in zip(job.result["attacks"][0]["sweep"], mock.queries[6:], strict=True):
        expected = (before.examples + row["strength"] / 255).clip(0, 1)
        assert np.allclose(seen.images, expected, atol=1e-6)
        assert (row["top1"]["destroyed"], row["top1"]["of"]) == (
            (logits_of(expected).argmax(1) == easy_images()[1]).sum(),
            8,
        )
        assert row["top5"]["rate"] is None
    assert Results(store, campaign).summary == before.summary

    files.delete_job(store, job.id, "tests")
    assert sweep(store, campaign).result["attacks"] == job.result["attacks"]
    assert len(mock.queries) == 10
    campaigns.delete(store, campaign)
    assert not list(store.settings.home.glob("blobs/campaigns/*"))


def test_lost_answers_are_not_asked_again_until_another_sweep_is_agreed_to(store, mock):
    campaign = finished_campaign(store, mock)
    mock.script.extend([FAULTS["html"], without_first_row])
    first = sweep(store, campaign).result
    assert [row["top1"]["of"] for row in first["attacks"][0]["sweep"]] == [0, 7, 8, 8]
    assert (len(mock.queries), cost(store, campaign).answered, cost(store, campaign).queries) == (10, 23, 2)
    assert [row["top1"]["of"] for row in sweep(store, campaign).result["attacks"][0]["sweep"]] == [8] * 4
    assert all(len(set(seen.ids)) == len(seen.ids) for seen in mock.queries)


def test_a_refusal_or_a_cancellation_stops_it_and_keeps_the_answers(store, mock):
    campaign = finished_campaign(store, mock)
    mock.script.extend([fine, lambda body: (401, {})])
    refused = sweep(store, campaign)
    assert (refused.state, cost(store, campaign).queries) == ("failed", 3)
    assert "refused the query" in refused.error

    waiting = sweep(store, campaign, until=lambda job: job.state == "waiting" and job.progress > 0)
    with pytest.raises(Conflict, match="already sweeping"):
        sweep(store, campaign)
    with store.write() as session:
        jobs.cancel(session, Job.id == waiting.id)
    (scheduler := Scheduler(store)).tick()
    scheduler.drain()
    assert (len(mock.queries), cost(store, campaign).queries) == (9, 2)


def test_a_running_campaign_is_not_swept(laptop, mock):
    with pytest.raises(Conflict, match="once it has ended"):
        cost(laptop, start_campaign(laptop, mock))


def test_the_command_shows_the_cost_first_and_survives_a_kill(laptop, mock, tmp_path):
    campaign, home = finished_campaign(laptop, mock, query_every=0.4), laptop.settings.home
    arguments = ["survival-campaign", str(campaign), "--transformation", "brightness", "--out", str(tmp_path / "out")]
    declined = subprocess.run(
        [*REDLOOP, *arguments], env=environment(home), input="n\n", capture_output=True, text=True
    )
    assert (declined.returncode, len(mock.queries)) == (1, 6)
    assert "That costs 4 queries" in declined.stdout

    with subprocess.Popen([*REDLOOP, *arguments, "--yes"], env=environment(home)) as killed:
        wait_for(lambda: [call.outcome for call in calls_of(laptop)].count("answered") == 7)
        killed.kill()
    done = redloop(*arguments, "--yes", home=home)
    assert done.returncode == 0, done.stderr
    assert "are answered already" in done.stdout
    assert mock.shortest_gap() >= 0.4
    assert [call.outcome for call in calls_of(laptop)].count("answered") == 10
    assert json.loads((tmp_path / "out/summary.json").read_text())["attacks"][0]["sweep"][3]["top1"]["of"] == 8
    assert "sweep spent" in (tmp_path / "out/report.html").read_text()
