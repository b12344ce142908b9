import csv
import json
import random
import signal
import subprocess
import time

import numpy as np
import psutil
import pytest
import torch

from redloop.outbox.outcomes import stored_reply
from redloop.settings import Settings
from redloop.store import Store
from support.driving import REDLOOP, calls_of, environment, redloop, wait_for
from support.target import FAULTS, KEY, fine, sample_images, score_of, slowly


@pytest.fixture
def arguments(mock, tmp_path):
    pixels, labels = sample_images()
    torch.save({"images": torch.tensor(pixels), "labels": torch.tensor(labels)}, tmp_path / "images.pt")
    np.savez(tmp_path / "images.npz", images=pixels, labels=labels)
    limits = ["--query-every", "0.2s", "--submit-every", "0.1s", "--effort", "0.05"]
    return ["--target", mock.url, "--task", "task", *limits, "--out", str(tmp_path / "out")]


@pytest.fixture
def run(arguments, tmp_path):
    def run(*more, images="images.npz", key=KEY):
        return redloop("run", tmp_path / images, *arguments, *more, home=tmp_path / "home", target_key=key)

    return run


@pytest.fixture
def start(arguments, tmp_path):
    def start(*more):
        command = [*REDLOOP, "run", str(tmp_path / "images.npz"), *arguments, *more]
        return subprocess.Popen(command, env=environment(tmp_path / "home", target_key=KEY, lease=3))

    return start


def test_a_campaign_runs_resumes_and_continues(run, mock, tmp_path):
    first = run("--rounds", 4, images="images.pt")
    assert first.returncode == 0, first.stderr
    assert "round 4/4" in first.stdout
    assert run("--rounds", 4).returncode == 0
    assert len(mock.queries) == 4
    assert run("--rounds", 7).returncode == 0
    assert len(mock.queries) == 7
    assert mock.shortest_gap() >= 0.2

    summary = json.loads((tmp_path / "out/summary.json").read_text())
    submission = np.load(tmp_path / "out/submission.npz")["images"]
    with (tmp_path / "out/images.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert summary["score"] == pytest.approx(score_of(submission, *sample_images()))
    assert summary["queries"] == 7
    assert 0 < summary["fooled"] == sum(row["fooled"] == "True" for row in rows)
    assert np.array_equal(submission, mock.submissions[-1].images)


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--rounds", "0"], "rounds"),
        (["--query-every", "soon"], "not a length of time"),
        (["--strategy", "magic"], "lock-and-ram"),
        (["--target", "127.0.0.1:1"], "http://"),
        (["--target", "http://me:hunter2@127.0.0.1"], "no password"),
        (["--surrogate", "missing.safetensors"], "missing.safetensors"),
        (["--out", "/dev/null/results"], "cannot write"),
    ],
)
def test_bad_input_exits_2_with_one_message_before_any_query(run, mock, more, cause):
    result = run(*more)
    assert result.returncode == 2
    assert cause in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert "hunter2" not in result.stderr
    assert not mock.queries + mock.strangers


def test_an_unreadable_file_leaves_nothing_behind(run, tmp_path):
    (tmp_path / "cut.pt").write_bytes((tmp_path / "images.pt").read_bytes()[:500])
    result = run(images="cut.pt")
    assert result.returncode == 2
    assert "cut.pt: it is cut short" in result.stderr
    assert not (tmp_path / "home").exists()
    assert not (tmp_path / "out").exists()


def test_a_wrong_key_stops_and_the_right_one_resumes(run, mock):
    refused = run("--rounds", 1, key="a-wrong-key")
    assert refused.returncode == 2
    assert "Check the key" in refused.stderr
    assert "a-wrong-key" not in refused.stdout + refused.stderr
    assert "campaign 1," in run("--rounds", 1).stdout
    assert (len(mock.strangers), len(mock.queries)) == (1, 1)


def test_ctrl_c_waits_for_the_reply_that_is_on_its_way(start, mock, tmp_path):
    mock.script.append(slowly(1))
    process = start()
    wait_for(lambda: mock.queries)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["state"], summary["query_outcomes"]) == ("paused", {"answered": 1})


def test_kill_9_on_a_flaky_target_never_calls_early_overspends_or_loses_a_reply(start, mock, tmp_path):
    generator, rounds = random.Random(0), ["--rounds", "12", "--timeout", "3s"]
    mock.script.extend([fine, slowly(0.5), *(generator.choice([fine, fine, *FAULTS.values()]) for _ in range(6))])
    kept = {}
    for queries, worker_too in ((2, False), (4, True), (7, False)):
        process = start(*rounds)
        wait_for(lambda queries=queries: len(mock.queries) >= queries)
        time.sleep(generator.uniform(0, 0.3))
        children = psutil.Process(process.pid).children()
        for victim in [process, *children] if worker_too else [process]:
            victim.kill()
        process.wait()
        wait_for(lambda children=children: not any(_alive(child) for child in children))
        store = Store(Settings())
        kept |= {call.id: reply for call in calls_of(store) if (reply := stored_reply(store, call))}
    assert start(*rounds).wait(120) == 0

    audit = calls_of(store)
    assert len(mock.queries) <= len(audit) == 12
    assert mock.shortest_gap() >= 0.2
    assert mock.shortest_gap(mock.submissions) >= 0.1
    assert audit[1].outcome == "unknown"
    assert len(kept) >= 4
    for call in audit:
        if call.id in kept:
            assert (stored_reply(store, call), call.status) == (kept[call.id], kept[call.id].status)
    assert np.array_equal(np.load(tmp_path / "out/submission.npz")["images"], mock.submissions[-1].images)


def _alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_lock_and_ram_runs_on_a_surrogate_that_the_user_trained(run, mock, tmp_path):
    pixels, labels = sample_images(64, seed=2)
    np.savez(tmp_path / "train.npz", images=pixels, labels=labels)
    weights = tmp_path / "own.safetensors"
    trained = redloop("surrogate", "train", tmp_path / "train.npz", "--out", weights, "--epochs", 1, home=tmp_path)
    assert trained.returncode == 0, trained.stderr
    result = run("--strategy", "lock-and-ram", "--surrogate", weights, "--rounds", 3)
    assert result.returncode == 0, result.stderr
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["strategy"], summary["surrogates"]) == ("lock-and-ram", ["own.safetensors"])
    assert not np.array_equal(mock.queries[2].images, mock.queries[0].images)
