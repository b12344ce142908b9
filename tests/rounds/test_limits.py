"""No call goes early, and none is held up for ever."""

import json
import signal
import subprocess
import time
from contextlib import ExitStack

import numpy as np
import pytest

from redloop.outbox.outcomes import stored_reply
from redloop.outbox.throttling import Exchange, shortest_safe_gap
from redloop.rounds.scheduler import Scheduler
from redloop.schemas.limits import Window
from redloop.settings import Settings
from redloop.store import Store
from redloop_workers.worker import Worker
from support.books import BookkeepingTarget
from support.driving import REDLOOP, calls_of, environment, wait_for
from support.target import FAULTS, KEY, fine, sample_images, slowly


def on(mock, **settings):
    return {"url": mock.url, "task": "task", "query_every": 0, "submit_every": 0} | settings


def waits_for_the_gate(campaign):
    return campaign.queries == 1 and campaign.round_state == "ready"


def test_a_rate_requests_in_flight_and_a_budget_hold_across_replicas_and_campaigns(service_on_each_database):
    service = service_on_each_database
    with BookkeepingTarget(rate=30, in_flight=3, latency=0.15) as target, ExitStack() as replicas:
        settings = target.settings("raw") | {"rate": "30/s", "in_flight": 3}
        ids = [service.start(settings, budget=30, seed=seed) for seed in range(2)]
        for _ in range(2):
            replicas.enter_context(Scheduler(Store(service.store.settings)).running())
        worker = Worker(service.store)
        wait_for(lambda: not worker.work() and not service.listed("/campaigns?state=running"))
    asked = [service.export(each, "summary.json")["asked"] for each in ids]
    assert not target.breaches
    assert target.most_in_flight > 1
    assert sum(asked) == len(target.arrivals) and 24 < min(asked) <= max(asked) <= 30


def test_a_rate_counts_from_the_reply(service):
    with BookkeepingTarget(rate=8, in_flight=4) as target:
        service.run(service.start(target.settings("raw") | {"rate": "8/s", "in_flight": 4}, budget=24))
    assert len(target.arrivals) > 16 and not target.breaches


def test_a_quota_holds_across_campaigns_and_shows_what_is_left(service):
    with BookkeepingTarget(quota=25) as target:
        target_id = service.add_target(**target.settings("raw"), quota="25/day")
        spent = service.run(service.start(target_id, budget=16))["asked"]
        new = {"dataset_id": service.add_images(*sample_images()), "target_id": target_id, "budget": 40}
        cost = service.call("POST", "/campaigns/cost", **new)
        assert (cost["pictures"], cost["requests"], cost["quota_left"]) == (40, 40, 25 - spent)
        assert cost["seconds"] >= 86000
        view = service.run(service.start(target_id, budget=40), lambda campaign: (campaign.next_query_in or 0) > 80000)
    assert (view["state"], view["asked"], len(target.arrivals)) == ("running", 25 - spent, 25)
    assert not target.breaches


@pytest.mark.parametrize(
    ("text", "window"), [("20/s", (20, 1)), ("600/m", (600, 60)), ("0.5/s", (1, 2)), ("9/10s", (9, 10))]
)
def test_rates_are_read_as_written(text, window):
    assert Window.parse(text) == window


def test_the_gate_holds_across_a_new_key_and_another_name_for_the_server(service, mock):
    target = service.add_target(**on(mock, query_every="15m"))
    first = service.start(target)
    service.run(first, waits_for_the_gate)
    mock.key = "a-new-key-altogether"
    service.call("PATCH", f"/targets/{target}", key=mock.key)
    names = [mock.url.replace("127.0.0.1", name) for name in ("localhost", "127.1")]
    for campaign in [first, *(service.start(on(mock, url=url, key=mock.key, query_every="15m")) for url in names)]:
        service.run(campaign, lambda seen: seen.round_state == "ready" and seen.next_query_in > 700)
    assert len(mock.queries) == 1


def test_an_admin_can_correct_a_mistyped_cooldown_and_that_is_logged(service, mock):
    target = service.add_target(**on(mock, query_every="15h"))
    campaign = service.start(target, rounds=2)
    service.run(campaign, waits_for_the_gate)
    service.call("PATCH", f"/targets/{target}", query_every=0.3)
    assert service.run(campaign)["queries"] == 2
    assert mock.shortest_gap() >= 0.3
    assert [event["by"] for event in service.listed("/events") if "Corrected the wait" in event["text"]] == ["alice"]


def test_retry_after_as_an_epoch_time_is_a_short_wait_that_no_edit_shortens(service, mock):
    mock.script.append(lambda body: (429, {}, {"Retry-After": str(int(time.time()) + 600)}))
    target = service.add_target(**on(mock, query_every=5))
    campaign = service.start(target)
    service.run(campaign, waits_for_the_gate)
    service.call("PATCH", f"/targets/{target}", query_every=0)
    assert 400 < service.call("GET", f"/campaigns/{campaign}")["next_query_in"] < 602


def test_an_implausible_wait_pauses_is_shown_and_can_be_dropped(service, mock):
    mock.script.append(lambda body: (429, {}, {"Retry-After": str(400 * 86400)}))
    target = service.add_target(**on(mock))
    campaign = service.start(target, rounds=3)
    view = service.run(campaign)
    assert (view["state"], "asks for a wait of" in view["problem"]) == ("paused", True)
    service.call("POST", f"/targets/{target}/reopen")
    service.call("POST", f"/campaigns/{campaign}/resume")
    assert service.run(campaign)["state"] == "finished"


def test_the_users_own_break_does_not_become_the_cooldown():
    sent = [(False, 0), (True, 1), (False, 3600), (True, 3601), (False, 7200)]
    assert shortest_safe_gap([Exchange(throttled, at, at, 4) for throttled, at in sent]) == 5


def test_one_404_does_not_end_the_submissions(service, mock):
    mock.submit_script.append(lambda body: (404, {}))
    view = service.run(service.start(on(mock), rounds=9))
    assert view["submitted_score"] == view["score"] < 1


@pytest.mark.parametrize("status", [400, 404, 503])
def test_a_submission_route_that_keeps_failing_holds_up_nothing(service, mock, status):
    mock.submit_script.extend([lambda body: (status, {}, {"Retry-After": "3600"} if status == 503 else {})] * 50)
    campaign = service.start(on(mock), rounds=16)
    view = service.run(campaign)
    assert (view["state"], view["queries"], view["submitted_score"]) == ("finished", 16, None)
    assert 0 < len(mock.submissions) < 9
    assert f"HTTP {status}" in service.export(campaign, "report.html")


def test_a_server_that_answers_a_wrong_setting_with_500_gets_two_queries(service, mock):
    mock.script.extend([FAULTS["error"]] * 9)
    view = service.run(service.start(on(mock)))
    assert (view["state"], view["queries"], "check the protocol" in view["problem"]) == ("paused", 2, True)


@pytest.mark.parametrize("fault", ["hang-up", "stop"])
def test_a_reply_is_kept_when_the_terminal_closes_or_the_process_is_stopped(fault, mock, tmp_path):
    mock.script.extend([fine, slowly(0.5)])
    pixels, labels = sample_images()
    np.savez(tmp_path / "images.npz", images=pixels, labels=labels)
    flags = f"--target {mock.url} --task task --query-every 0 --timeout 2 --no-submit --strategy random --rounds 2"
    with subprocess.Popen(
        [*REDLOOP, "run", "images.npz", *flags.split()],
        cwd=tmp_path,
        env=environment(tmp_path / "home", target_key=KEY),
    ) as process:
        wait_for(lambda: len(mock.queries) == 2)
        process.send_signal(signal.SIGHUP if fault == "hang-up" else signal.SIGSTOP)
        if fault == "stop":
            time.sleep(3.5)
            process.send_signal(signal.SIGCONT)
    store = Store(Settings())
    assert [stored_reply(store, call).status for call in calls_of(store)] == [200, 200]
    assert json.loads((tmp_path / "results/summary.json").read_text())["query_outcomes"] == {"answered": 2}
