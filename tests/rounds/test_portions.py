"""Against a target that takes one picture a request, a round's first pictures leave while the rest are crafted."""

import pytest

from redloop.resources import campaigns
from redloop.rounds.scheduler import Scheduler
from redloop_models.core.random_search import RandomSearch
from redloop_workers import portions
from support.books import BookkeepingTarget
from support.driving import drive, start_campaign

IMAGES = 8


@pytest.fixture
def interrupt(monkeypatch):
    """Sets what happens in the middle of crafting the second round, and in later ones."""
    craft = RandomSearch.craft
    monkeypatch.setattr(portions, "_SECONDS", 0)

    def interrupt(deed):
        def interrupted(self, history, *arguments):
            for place, candidate in enumerate(craft(self, history, *arguments)):
                if place == 3:
                    deed(history.rounds_spent + 1)
                yield candidate

        monkeypatch.setattr(RandomSearch, "craft", interrupted)

    return interrupt


@pytest.fixture
def target():
    with BookkeepingTarget() as target:
        yield target


def start(store, target):
    return start_campaign(store, target, target=target.settings("raw") | {"task": None}, strategy="random", rounds=5)


def send(store):
    scheduler = Scheduler(store)
    scheduler.tick()
    scheduler.drain()


def test_requests_leave_meanwhile_and_the_round_stays_one(store, target, interrupt):
    campaign_id, arrived = start(store, target), {}

    def deed(number):
        send(store)
        arrived[number] = len(target.arrivals)

    interrupt(deed)
    campaign = drive(store, campaign_id)
    assert IMAGES + 3 <= arrived[2] < 2 * IMAGES
    assert (campaign.state, campaign.rounds_spent) == ("finished", 5)
    assert 4 * IMAGES < campaign.asked == campaign.answered == len(target.arrivals) <= 5 * IMAGES


def test_a_job_that_breaks_midway_sends_nothing_twice_and_pauses_if_it_breaks_again(laptop, target, interrupt):
    def deed(number):
        send(laptop)
        raise RuntimeError("out of order")

    interrupt(deed)
    campaign = drive(laptop, start(laptop, target))
    assert (campaign.state, campaign.rounds_spent) == ("paused", 2)
    assert "out of order" in campaign.problem
    assert campaign.asked == len(target.arrivals) < 2 * IMAGES


def test_a_cancelled_campaign_sends_no_more_of_its_round(laptop, target, interrupt):
    campaign_id = start(laptop, target)

    def deed(number):
        send(laptop)
        campaigns.cancel(laptop, campaign_id)

    interrupt(deed)
    asked = drive(laptop, campaign_id).asked
    send(laptop)
    assert IMAGES < asked == len(target.arrivals) < 2 * IMAGES
