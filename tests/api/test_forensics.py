import io
import shutil
from pathlib import Path

import pytest
from PIL import Image
from sqlalchemy import update

from redloop.queue import jobs
from redloop.store.tables import Job
from redloop_workers.attempt import Attempt
from redloop_workers.worker import Worker
from support.pictures import write_data_set
from support.target import KEY

TRAINING = {"kind": "attribution-train", "backbone": "scratch", "epochs": 6}


@pytest.fixture
def pictures(api, tmp_path):
    write_data_set(tmp_path / "data")
    archive = Path(shutil.make_archive(tmp_path / "data", "zip", tmp_path / "data"))
    return api.post("/files", params={"name": "../../my data.zip"}, content=archive.read_bytes()).json()["id"]


def finished(api, store, **request):
    job_id = api.post("/jobs", json=request).raise_for_status().json()["id"]
    Worker(store).work()
    return api.get(f"/jobs/{job_id}").json(), api.get(f"/files?job_id={job_id}").json()["items"]


def test_train_predict_and_submit_as_jobs(api, store, pictures, mock):
    training, (model,) = finished(api, store, kind="watermark-train", images=pictures)
    assert training["result"]["roc"]
    scoring, (table,) = finished(api, store, kind="watermark-predict", model=model["id"], images=pictures)
    assert (scoring["result"]["images"], scoring["result"]["unreadable"]) == (6, 1)
    broken, *scored = api.get(f"/jobs/{scoring['id']}/verdicts").json()["items"]
    assert (broken["name"], broken["score"]) == ("broken.png", None)
    assert [each["score"] for each in scored] == sorted((each["score"] for each in scored), reverse=True)
    thumbnail = api.get(f"/jobs/{scoring['id']}/verdicts/{scored[0]['position']}/picture").content
    assert 80 < Image.open(io.BytesIO(thumbnail)).convert("L").getpixel((32, 32)) < 170
    assert api.get(f"/files/{table['id']}/content").text.startswith("image_name,score\n")

    target = {
        "target_id": api.post("/targets", json={"name": "x", "url": mock.url, "task": "task", "key": KEY}).json()["id"]
    }
    assert api.post(f"/files/{model['id']}/submit", json=target).status_code == 422
    assert api.post(f"/files/{table['id']}/submit", json=target).json()["remote_score"] == 0.25
    assert api.post(f"/files/{table['id']}/submit", json=target).status_code == 409
    assert len(mock.tables) == 1

    wrong, _ = finished(api, store, kind="attribution-evaluate", model=model["id"], images=pictures)
    assert (wrong["state"], wrong["attempts"]) == ("failed", 1)
    assert "is a model for watermark" in wrong["error"]
    for job in (training, scoring):
        assert api.delete(f"/jobs/{job['id']}").status_code == 204
    assert not list(store.settings.home.glob("blobs/jobs/*/*"))


def test_training_goes_on_from_a_killed_workers_checkpoint(api, store, pictures, monkeypatch):
    def die_after_a_checkpoint(attempt, share):
        if list(store.settings.home.glob("blobs/jobs/*/checkpoints/*")):
            raise SystemExit

    job_id = api.post("/jobs", json=TRAINING | {"images": pictures}).json()["id"]
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Attempt, "progress", die_after_a_checkpoint)
        Worker(store).work()
    assert api.delete(f"/files/{pictures}").status_code == 409
    with store.write() as session:
        session.execute(update(Job).values(lease_until=0))
    jobs.reap(store)
    Worker(store).work()
    job = api.get(f"/jobs/{job_id}").json()
    assert (job["state"], job["attempts"]) == ("done", 2)
    assert "resuming from the checkpoint" in job["log"]
    assert job["result"]["confusion"]


def test_a_cancelled_job_stops_and_makes_nothing(api, store, pictures, monkeypatch):
    shares, progress = [], Attempt.progress

    def cancel_early(attempt, share):
        shares.append(share)
        if len(shares) == 3:
            api.post(f"/jobs/{attempt.job.id}/cancel")
        progress(attempt, share)

    monkeypatch.setattr(Attempt, "progress", cancel_early)
    job, made = finished(api, store, **TRAINING | {"images": pictures, "epochs": 1000})
    assert (job["state"], job["result"], made) == ("cancelled", None, [])
    assert shares[-1] < 1
