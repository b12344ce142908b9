"""Limits as services signal them, and as several targets on one server share them."""

import re
import time

import httpx
import numpy as np
import pytest

from redloop.outbox.signals import asked_wait
from redloop.outbox.transport import Reply
from redloop.resources.fit import size_notice
from redloop.schemas.targets import TargetSpec
from redloop_models.core.pictures import Picture
from support.books import BookkeepingTarget
from support.driving import calls_of
from support.endpoint import NAMES, Endpoint, top_three
from support.target import sample_images

TWO = sample_images(2)


def after(*first):
    """Gives these replies, and then answers."""
    script = list(first)
    return lambda heard: script.pop(0) if script else top_three(heard)


def start(service, endpoint, **more):
    return service.start(
        {"url": endpoint.url, "protocol": "raw", "rate": "100/s", "class_names": NAMES} | more, TWO, budget=4
    )


@pytest.mark.parametrize(
    ("status", "body", "meaning"),
    [
        (400, '{"__type":"ProvisionedThroughputExceededException"}', "rate"),
        (500, '{"__type":"ThrottlingException"}', "rate"),
        (400, '{"__type":"InvalidImageFormatException"}', None),
        (429, '{"error":{"type":"insufficient_quota"}}', "quota"),
        (429, "Quota exceeded for quota metric 'Requests' and limit 'Requests per minute'", "rate"),
        (429, "Quota exceeded for quota metric 'Requests' and limit 'Requests per day'", "quota"),
        (429, "Resource has been exhausted (e.g. check quota).", "rate"),
        (403, "Out of call volume quota. Quota will be replenished in 2 days.", "quota"),
        (403, "Forbidden", None),
        (402, "", "quota"),
        (200, '{"status":{"code":11005,"description":"Making too many requests"},"outputs":[]}', "rate"),
        (200, '{"status":"failure","error":{"type":"usage_limit","code":32}}', "quota"),
        (200, '{"label":"quota exceeded per day","code":11005}', None),
    ],
)
def test_a_rate_is_told_from_a_quota(status, body, meaning):
    assert Reply(status=status, body=body.encode()).throttling == meaning


@pytest.mark.parametrize(
    ("status", "headers", "wait"),
    [
        (429, {"retry-after-ms": "1500"}, 1.5),
        (429, {"retry-after-ms": "1500", "Retry-After": "2", "x-ratelimit-reset-requests": "6m0s"}, 2),
        (429, {"RateLimit-Reset": "7"}, 7),
        (429, {"x-ratelimit-reset-requests": "6m0s", "x-ratelimit-remaining-requests": "0"}, 360),
        (200, {"RateLimit-Reset": "7", "RateLimit-Remaining": "0"}, 7),
        (200, {"RateLimit-Reset": "7", "RateLimit-Remaining": "3"}, None),
        (200, {"RateLimit-Reset": "7"}, None),
        (200, {"RateLimit": '"day";r=9;t=900, "burst";r=0;t=4'}, 4),
    ],
)
def test_a_wait_in_each_of_its_headers(status, headers, wait):
    assert asked_wait(status, httpx.Headers(headers)) == wait


def test_amazons_400_slows_a_campaign_and_does_not_pause_it(service):
    throttled = (400, {"message": "Rate exceeded"}, {"x-amzn-ErrorType": "ThrottlingException", "retry-after-ms": 300})
    with Endpoint(after(throttled)) as endpoint:
        view = service.run(start(service, endpoint))
    first, second, *_ = calls_of(service.store)
    assert (view["state"], first.outcome, second.outcome) == ("finished", "failed", "answered")
    assert second.sent_at >= first.finished_at + 0.3


def test_a_spent_quota_costs_no_budget_and_pauses_unless_it_says_when_it_returns(service):
    spent = (429, {"error": {"code": "insufficient_quota"}})
    with Endpoint(after(spent, (*spent, {"Retry-After": 0.2}))) as endpoint:
        view = service.run(campaign := start(service, endpoint))
        assert (view["state"], view["asked"], "quota or credit is used up" in view["problem"]) == ("paused", 0, True)
        service.call("POST", f"/campaigns/{campaign}/resume")
        view = service.run(campaign)
    assert (view["state"], view["asked"]) == ("finished", view["answered"])


def test_an_issuer_is_not_asked_again_before_its_retry_after(service):
    with Endpoint(after((429, {}, {"Retry-After": 600}))) as endpoint:
        campaign = start(service, endpoint, token_url=f"{endpoint.url}/token", client_id="me")
        service.run(campaign)
        service.call("POST", f"/campaigns/{campaign}/resume")
        assert "token_url may not be called for 10m" in service.run(campaign)["problem"]
    assert len(endpoint.heard) == 1


def test_metadata_is_paced_and_keeps_to_retry_after(service):
    times = []

    def answer(_):
        times.append(time.monotonic())
        return {"name": "m"} if len(times) == 1 else (429, {}, {"Retry-After": 600})

    with Endpoint(answer) as endpoint:
        target = service.add_target(url=endpoint.url, protocol="oip", model="m", rate="5/s")
        wanted = {"dataset_id": service.add_images(*TWO)}
        assert [service.http.post(f"/targets/{target}/check", json=wanted).status_code for _ in "12"] == [422, 409]
    assert len(times) == 2 and times[1] - times[0] >= 0.2


def test_a_spent_quota_holds_up_only_the_targets_that_have_it(service):
    with BookkeepingTarget() as server:
        small, large = (service.add_target(**server.settings("raw"), quota=f"{most}/day") for most in (8, 1000))
        waiting = service.start(small, budget=24)
        service.run(waiting, lambda campaign: (campaign.next_query_in or 0) > 80000)
        check = {"dataset_id": service.add_images(*TWO)}
        assert service.http.post(f"/targets/{small}/check", json=check).status_code == 409
        gates = [service.call("GET", f"/targets/{each}")["gate"] for each in (small, large)]
        assert [(gate["quota_left"], gate["opens_in"] > 80000) for gate in gates] == [(0, True), (992, False)]
        view = service.run(service.start(large, budget=16))
    assert (view["state"], len(server.arrivals)) == ("finished", 8 + view["asked"])
    assert service.call("GET", f"/campaigns/{waiting}")["asked"] == 8


@pytest.mark.parametrize("refusal", [(413, {}), (400, {"__type": "ImageTooLargeException"})])
def test_a_picture_that_is_too_large_costs_nothing_and_names_its_size(service, refusal):
    with Endpoint(after(refusal)) as endpoint:
        view = service.run(start(service, endpoint))
    assert (view["state"], view["asked"]) == ("paused", 0)
    assert f"{len(endpoint.heard[0].body)} bytes" in view["problem"] and "--size" in view["problem"]


def test_the_size_of_a_large_changed_picture_is_told_before_it_is_sent():
    spec = TargetSpec(url="http://127.0.0.1:9/", protocol="raw", rate="1/s")
    pictures = [np.full((3, side, side), 0.5, np.float32) for side in (224, 2400)]
    assert len(Picture(pictures[1]).file()) < 10**5
    notice = size_notice([each.shape for each in pictures], spec, pictures.__getitem__)
    assert re.search(r"2400 x 2400 makes a request of about [5-9] MB", notice)
    assert size_notice([pictures[0].shape], spec, pictures.__getitem__) is None
