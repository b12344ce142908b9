"""docs/guarantees.md pairs each guarantee with its tests here."""

import io
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from email.utils import formatdate

import numpy as np
import pytest
from sqlalchemy import select, update

from redloop.outbox import gate, outcomes
from redloop.outbox.dispatch import Outbox, Outgoing
from redloop.reports.files import write_all
from redloop.reports.results import Results
from redloop.resources import campaigns
from redloop.rounds import hearing, queries
from redloop.rounds.scheduler import Scheduler
from redloop.schemas.limits import Limits
from redloop.schemas.states import Action
from redloop.store import Store
from redloop.store.clock import time_now
from redloop.store.tables import Call, Gate
from redloop_workers.worker import Worker
from support.driving import calls_of, drive, start_campaign, view, wait_for
from support.servers import free_port
from support.target import FAULTS, KEY, MockTarget, fine, logits_of, sample_images, score_of, slowly


def through_the_gate(store, campaign_id):
    """A query that is written down, and that nobody has sent yet."""
    drive(store, campaign_id, lambda campaign: campaign.round_state == "ready", calls=False)
    outgoing = Outbox(store).begin(next(queries.parcels(store, campaign_id)))
    assert isinstance(outgoing, Outgoing)
    return outgoing


def send_and_die(store, outgoing):
    """The reply is stored, and the database never hears of it."""
    reply = outgoing.channel.send(outgoing.request, deadline=outgoing.deadline)
    store.blobs.write(outgoing.call.reply_blob, io.BytesIO(reply.to_bytes()))


def query_gate(store):
    with store.read() as session:
        return session.scalars(select(Gate).filter_by(action="query")).one()


def test_1_one_of_many_racers_gets_the_slot(store):
    def race(_):
        with store.write() as session, gate.locked(session, "account", Action.QUERY) as row:
            return not gate.acquire(session, row, Limits(), time_now(session))

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(race, range(16))) == 1


def test_1_the_cooldown_holds_across_replicas_and_campaigns_which_take_turns(store, mock):
    limits = {"query_every": 0.3, "submit_every": 0.2}
    spellings = [mock.url, mock.url.replace("127.0.0.1", "localhost") + "/"]
    ids = [start_campaign(store, mock, target=limits | {"url": url}, seed=n) for n, url in enumerate(spellings)]
    drive(store, ids[1], lambda campaign: campaign.round_state == "ready", calls=False)
    worker = Worker(store)
    with ExitStack() as replicas:
        for _ in range(2):
            replicas.enter_context(Scheduler(Store(store.settings)).running())
        wait_for(lambda: not worker.work() and all(view(store, each).state == "finished" for each in ids))
    assert len(mock.queries) == 6
    assert mock.shortest_gap() >= 0.3
    assert mock.shortest_gap(mock.submissions) >= 0.2
    assert [call.campaign_id for call in calls_of(store)][:2] == ids


def test_1_the_cooldown_counts_from_the_reply(store, mock):
    mock.script.append(slowly(0.5))
    drive(store, start_campaign(store, mock, rounds=2, target={"query_every": 0.4}))
    assert mock.shortest_gap() >= 0.9


def test_1_neither_a_restart_nor_a_new_campaign_shortens_a_cooldown(store, mock):
    first = start_campaign(store, mock, target={"query_every": "15m"})
    drive(store, first, lambda campaign: campaign.queries == 1)
    campaigns.delete(store, first)
    restarted = Store(store.settings)
    second = start_campaign(restarted, mock, target={"query_every": 0})
    assert drive(restarted, second, lambda campaign: campaign.round_state == "ready").next_query_in > 700
    assert Outbox(restarted).begin(next(queries.parcels(restarted, second))) > 700
    assert len(mock.queries) == 1


def test_2_a_call_whose_sender_died_is_spent_shown_and_never_sent(store, mock):
    campaign_id = start_campaign(store, mock, rounds=2, target={"timeout": 1, "query_every": 0.2})
    abandoned = through_the_gate(store, campaign_id).call
    assert drive(store, campaign_id).queries == 2
    lost, answered = calls_of(store)
    assert (lost.outcome, answered.outcome) == ("unknown", "answered")
    assert answered.sent_at >= abandoned.deadline + 0.2
    assert len(mock.queries) == 1


def test_2_a_sender_that_wakes_after_its_deadline_sends_nothing(laptop, mock):
    outgoing = through_the_gate(laptop, start_campaign(laptop, mock, target={"timeout": 0.05}))
    time.sleep(0.1)
    Outbox(laptop).deliver(outgoing)
    assert not outcomes.stored_reply(laptop, outgoing.call).connected
    assert not mock.queries


@pytest.mark.parametrize("silence", [slowly(3), lambda body: None], ids=["timeout", "hang-up"])
def test_2_with_no_reply_the_cooldown_counts_from_the_deadline(laptop, mock, silence):
    mock.script.append(silence)
    campaign_id = start_campaign(laptop, mock, target={"timeout": 1, "query_every": 100})
    campaign = drive(laptop, campaign_id, lambda campaign: campaign.problem)
    (call,) = calls_of(laptop)
    assert (call.outcome, campaign.queries) == ("unknown", 1)
    assert query_gate(laptop).own_wait_ends >= call.deadline + 100
    assert "no reply" in campaign.problem


@pytest.mark.parametrize(
    ("header", "least"),
    [("5000", 5000), ("date", 3000), ("1", 100), ("-5", 100), ("soon", 100), ("nan", 100)],
)
def test_2_retry_after_only_lengthens_a_wait(laptop, mock, header, least):
    value = formatdate(time.time() + 3600, usegmt=True) if header == "date" else header
    mock.script.append(lambda body: (503, {}, {"Retry-After": value}))
    drive(laptop, start_campaign(laptop, mock, target={"query_every": 100}), lambda campaign: campaign.queries)
    shut = query_gate(laptop)
    assert max(shut.own_wait_ends, shut.asked_wait_ends) >= calls_of(laptop)[0].finished_at + least


def test_2_the_budget_counts_every_query_however_it_ends(store, mock):
    mock.script.extend([FAULTS["error"], fine, FAULTS["html"], FAULTS["truncated"], FAULTS["throttled"]])
    campaign = drive(store, start_campaign(store, mock, rounds=6))
    assert (campaign.state, campaign.queries, len(mock.queries)) == ("finished", 6, 6)
    assert [call.outcome for call in calls_of(store)] == [
        "failed",
        "answered",
        "failed",
        "failed",
        "failed",
        "answered",
    ]


def test_3_a_reply_is_stored_raw_even_if_it_cannot_be_read(store, mock):
    mock.script.append(FAULTS["html"])
    drive(store, start_campaign(store, mock, rounds=1))
    assert outcomes.stored_reply(store, calls_of(store)[0]).body == FAULTS["html"](None)[1]


def test_3_a_reply_counts_though_its_sender_died_before_recording_it(store, mock):
    campaign_id = start_campaign(store, mock, rounds=1)
    send_and_die(store, through_the_gate(store, campaign_id))
    campaign = drive(Store(store.settings), campaign_id)
    assert (campaign.score, calls_of(store)[0].outcome, len(mock.queries)) == (1, "answered", 1)


def test_3_a_reply_that_turns_up_after_it_was_given_up_still_counts_once(store, mock):
    campaign_id = start_campaign(store, mock, rounds=1)
    outgoing = through_the_gate(store, campaign_id)
    with store.write() as session:
        session.execute(update(Call).values(deadline=0))
    outcomes.recover(store, outgoing.call.id)
    hearing.hear(store, campaign_id)
    assert view(store, campaign_id).round_state == "lost"
    Outbox(store).deliver(outgoing)
    for _ in range(2):
        outcomes.recover(store, outgoing.call.id)
        hearing.hear(store, campaign_id)
    campaign = view(store, campaign_id)
    assert (campaign.round_state, campaign.queries, campaign.score) == ("answered", 1, 1)


@pytest.mark.parametrize("eight_bit", [False, True])
def test_4_best_examples_are_bytes_that_the_target_got_wrong(store, mock, eight_bit):
    originals, labels = sample_images()
    campaign_id = start_campaign(store, mock, rounds=8, eight_bit=eight_bit)
    campaign = drive(store, campaign_id)
    results = Results(store, campaign_id)
    queried = {image.tobytes() for query in mock.queries for image in query.images}
    assert campaign.fooled >= 4
    assert all(example.tobytes() in queried for example in results.examples)
    assert (logits_of(results.examples).argmax(1) != labels).tolist() == [image.fooled for image in results.images]
    assert campaign.score == pytest.approx(score_of(results.examples, originals, labels), abs=1e-9)
    assert np.array_equal(mock.submissions[-1].images, results.examples)
    assert np.array_equal(mock.queries[0].images, originals)
    scores = [each.score for each in results.rounds]
    assert scores == sorted(scores, reverse=True)
    on_grid = all(np.array_equal(query.images, np.rint(query.images * 255) / 255) for query in mock.queries)
    assert on_grid == eight_bit


@pytest.mark.parametrize("scale", [1e-3, 1, 250])
def test_4_a_tie_or_a_lead_within_float_noise_is_no_success(laptop, mock, scale):
    pixels, _ = sample_images(4)
    rows = iter([[1, 1, -1, 0], [1, 1 + 1e-6, -1, 0], [1, 1.1, -1, 0], [1, 0.5, -1, 0]])
    mock.row = lambda _: [scale * value for value in next(rows)]
    campaign_id = start_campaign(laptop, mock, images=(pixels, [0] * 4), rounds=1)
    drive(laptop, campaign_id)
    assert [image.fooled for image in Results(laptop, campaign_id).images] == [False, False, True, False]


def test_6_no_redirect_or_proxy_is_followed(laptop, mock, monkeypatch):
    other = MockTarget()
    monkeypatch.setenv("HTTP_PROXY", other.url)
    monkeypatch.setenv("NO_PROXY", "")
    mock.script.append(lambda body: (307, {}, {"Location": f"{other.url}/task/logits"}))
    campaign = drive(laptop, start_campaign(laptop, mock))
    other.close()
    assert (campaign.state, len(mock.queries)) == ("paused", 1)
    assert not other.queries + other.strangers


def test_6_every_call_is_audited_and_the_key_is_nowhere(laptop, mock, tmp_path, caplog):
    caplog.set_level("DEBUG")
    mock.script.extend([fine, lambda body: (500, {"echo": KEY}), lambda body: body | {"echo": KEY}])
    campaign_id = start_campaign(laptop, mock, rounds=5)
    drive(laptop, campaign_id)
    write_all(Results(laptop, campaign_id), tmp_path)
    assert len(calls_of(laptop)) == len(mock.queries) == 5
    assert len(calls_of(laptop, "submit")) == len(mock.submissions) > 0
    assert KEY not in caplog.text
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]
    assert json.loads((tmp_path / "summary.json").read_text())["query_outcomes"] == {"answered": 4, "failed": 1}


def test_a_call_that_never_connected_costs_no_budget(laptop, mock):
    campaign_id = start_campaign(laptop, mock, target={"url": f"http://127.0.0.1:{free_port()}", "query_every": "15m"})
    campaign = drive(laptop, campaign_id, lambda campaign: campaign.problem)
    assert (campaign.queries, campaign.state) == (0, "running")
    assert campaign.next_query_in < 60
