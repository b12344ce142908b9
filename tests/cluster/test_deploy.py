"""The deployment files, as far as they can be tried without a Docker engine or a cluster."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import numpy as np
import psutil
import pytest
import redis
import s3fs
import yaml

from redloop.client import Client, NewCampaign, NewTarget
from support.driving import environment, wait_for
from support.servers import free_port, program
from support.service import ADMIN_TOKEN, Process
from support.target import KEY, sample_images
from support.workers import hold_up_a_training

CHECKOUT = Path(__file__).parents[2]
SECRETS = {
    "POSTGRES_PASSWORD": "for-postgres",
    "REDIS_PASSWORD": "for-redis",
    "REDLOOP_SECRET_KEY": "for-the-keys-at-rest",
    "REDLOOP_ADMIN_TOKEN": ADMIN_TOKEN,
}


def compose(secrets):
    command = [program("docker-compose"), "--env-file", os.devnull, "--profile", "gpu", "config", "--format", "json"]
    return subprocess.run(command, cwd=CHECKOUT, env=secrets, capture_output=True, text=True)


@pytest.fixture
def services():
    return json.loads(compose(SECRETS).stdout)["services"]


@pytest.mark.parametrize("missing", SECRETS)
def test_compose_has_no_default_secret(missing):
    result = compose({name: value for name, value in SECRETS.items() if name != missing})
    assert result.returncode != 0
    assert f"set {missing}" in result.stderr


def test_the_manifests_fit_kubernetes_and_all_files_run_the_same_commands(services):
    folder = CHECKOUT / "deploy/kubernetes"
    names = yaml.safe_load((folder / "kustomization.yaml").read_text())["resources"]
    containers = {}
    for manifest in (each for name in names for each in yaml.safe_load_all((folder / name).read_text())):
        kubernetes_validate.validate(manifest, "1.34", strict=True)
        for container in manifest["spec"].get("template", {"spec": {}})["spec"].get("containers", []):
            containers[container["name"]] = container
    assert {name: each["command"] for name, each in containers.items()} == {
        name: services[name]["command"] for name in ("migrate", "api", "worker")
    }
    assert containers["worker"]["resources"]["requests"]["nvidia.com/gpu"] == 1
    assert containers["worker"]["env"] == [{"name": "REDLOOP_WORKER_DEVICE", "value": "cuda"}]
    assert services["gpu-worker"]["environment"] == services["worker"]["environment"] | {
        "REDLOOP_WORKER_DEVICE": "cuda"
    }
    assert yaml.safe_load((folder / "worker.yaml").read_text())["spec"]["strategy"]["rollingUpdate"]["maxSurge"] == 0
    for name in ("api", "worker", "gpu-worker"):
        dockerfile = (CHECKOUT / services[name]["build"]["dockerfile"]).read_text()
        assert json.loads(re.search("^CMD (.*)", dockerfile, re.MULTILINE)[1]) == services[name]["command"]


def test_composes_commands_run_a_campaign_on_s3_as_plain_processes(
    services, postgres, redis_server, bucket, mock, started, tmp_path
):
    redis.Redis(port=redis_server.port).config_set("requirepass", SECRETS["REDIS_PASSWORD"])
    port = free_port()
    places = {
        "postgres:5432/redloop": postgres.new_database().partition("@")[2],
        "redis:6379": f"127.0.0.1:{redis_server.port}",
        "/data/blobs": bucket,
        "0.0.0.0": "127.0.0.1",
        "8000": str(port),
        "$$": "$",
    }

    def here(text):
        return re.sub("|".join(map(re.escape, places)), lambda match: places[match[0]], text)

    def variables(name):
        own = {variable: here(value) for variable, value in services[name]["environment"].items()}
        return (
            environment(tmp_path / name, lease=600)
            | own
            | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        )

    def start(name):
        return started(Process([here(word) for word in services[name]["command"][1:]], variables(name)))

    def healthy(name):
        kind, *words = map(here, services[name]["healthcheck"]["test"])
        return (
            subprocess.run(words, shell=kind == "CMD-SHELL", env=variables(name), capture_output=True).returncode == 0
        )

    assert start("migrate").popen.wait() == 0
    assert not healthy("api")
    assert not healthy("worker")
    server, worker = start("api"), start("worker")
    wait_for(lambda: healthy("api") and healthy("worker"), pause=0.5)

    api = Client(f"http://127.0.0.1:{port}", ADMIN_TOKEN)
    training, held_up = hold_up_a_training(api, tmp_path)
    pixels, labels = sample_images()
    np.savez(tmp_path / "images.npz", images=pixels, labels=labels)
    dataset = api.upload_dataset(tmp_path / "images.npz")
    target = api.create_target(
        NewTarget(name="mock", url=mock.url, task="task", key=KEY, query_every=0, submit_every=0)
    )
    new = NewCampaign(dataset_id=dataset.id, target_id=target.id, rounds=10, strategy="random")
    campaign_id = api.create_campaign(new).id
    wait_for(lambda: api.campaign(campaign_id).state != "running", pause=0.5)
    campaign = api.campaign(campaign_id)
    assert (campaign.state, len(mock.queries)) == ("finished", 10)
    assert json.loads(api.export(campaign.id, "summary.json"))["score"] == campaign.score < 1
    assert not any("libtorch" in each.path for each in psutil.Process(server.popen.pid).memory_maps())

    assert api.job(training.id).state == "running"
    held_up.resume()
    worker.popen.terminate()
    assert worker.popen.wait(60) == 0
    assert (api.job(training.id).state, api.job(training.id).attempts) == ("queued", 0)
    assert all(each.stopped_at and not each.alive for each in api.workers())
    api.delete_job(training.id)
    api.delete_file(next(api.files()).id)

    files = s3fs.S3FileSystem(use_listings_cache=False)
    assert files.find(f"{bucket}/campaigns")
    api.delete_campaign(campaign.id)
    api.delete_dataset(dataset.id)
    assert {path.split("/")[2] for path in files.find(bucket)} == {"calls", "installation"}

    server.popen.terminate()
    assert server.popen.wait(60) == 0

    def batch_job(**more):
        command, own = ["bash", CHECKOUT / "deploy/worker.sbatch"], {"IDLE": "1s", "CUDA_VISIBLE_DEVICES": ""}
        return subprocess.run(command, env=variables("worker") | own | more, timeout=180, capture_output=True)

    without_its_gpu = batch_job()
    assert without_its_gpu.returncode == 2
    assert b"torch finds none" in without_its_gpu.stderr
    assert batch_job(REDLOOP_WORKER_DEVICE="cpu").returncode == 0


def test_the_control_plane_sends_a_picture_with_what_its_image_installs():
    script = """
import runpy, sys
from importlib.metadata import packages_distributions

left_out = runpy.run_path("deploy/api_requirements.py")["WORKERS_ONLY"]
for module, packages in packages_distributions().items():
    if all(package.startswith(left_out) for package in packages):
        sys.modules[module] = None

import numpy as np
import redloop.api
from redloop_models.core.pictures import Picture

assert sys.modules["torch"] is None
assert Picture(np.zeros((3, 8, 8), np.float32)).file().startswith(b"\\x89PNG")
"""
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], check=True, capture_output=True)
