"""What a reply, or its absence, means for the gate, the budget and the campaign."""

import logging
from functools import partial
from typing import cast

from sqlalchemy import select
from sqlalchemy.orm import Session

from redloop.errors import one_line
from redloop.outbox import calls, gate, throttling
from redloop.outbox.transport import Reply
from redloop.protocols.replies import BadReply, excerpt, reply_rows, submission_score
from redloop.protocols.scores import Answers, read_answers
from redloop.rounds import grading, rounds, sweeping
from redloop.schemas.states import Action, CampaignState, Outcome, RoundState
from redloop.schemas.targets import Output
from redloop.store import Store, find
from redloop.store.clock import time_now
from redloop.store.tables import Call, Campaign, Gate, Round

log = logging.getLogger(__name__)

_TRY_LATER = (408, 425, 429)
_FAILURES_BEFORE_PAUSE = 8
_TRIES_OF_A_NEW_ADDRESS = 4
_LONGEST_BACKOFF = 300
_ADVICE = {
    401: "Check the key, which the command line reads from REDLOOP_TARGET_KEY.",
    403: "Check the key and what it may do.",
    404: "Check the address, the protocol and the task or model.",
    413: "Lower the batch size.",
}


def settle(store: Store, call_id: int) -> None:
    """Act on a call's stored reply, or give it up once it is overdue. Any replica may, any number of times."""
    with store.read() as session:
        seen = find(session, Call, call_id)
        overdue = time_now(session) > seen.deadline + 1
    reply = calls.stored_reply(store, seen)
    if reply is None and not overdue:
        return
    reply = reply or Reply(error="its sender stopped")

    with store.write() as session:
        campaign = None
        if seen.campaign_id is not None:
            campaign = session.get(Campaign, seen.campaign_id, with_for_update={"key_share": True})
        call = find(session, Call, call_id, lock=True)
        late = call.outcome == Outcome.UNKNOWN and _classify(reply)[0] == Outcome.ANSWERED
        if call.outcome != Outcome.SENDING and not late:
            return
        call.outcome, call.detail = _classify(reply)
        call.status, call.finished_at = reply.status, time_now(session)
        if campaign is not None and call.round is None:
            sweeping.settle(session, call, partial(_answers, campaign, call, reply), advice(call))
        elif campaign is not None and call.action == Action.QUERY:
            _settle_query(session, campaign, call, reply)
        elif call.action == Action.SUBMIT and call.outcome == Outcome.ANSWERED:
            call.remote_score = submission_score(reply.body)
            if campaign is not None:
                campaign.submitted_score = min(
                    each for each in (call.score, campaign.submitted_score) if each is not None
                )
        if not late:
            shut = gate.lock(session, call.account, call.action)
            learnt = throttling.observed_cooldown(session, call) if campaign and reply.status != 429 else 0
            _reopen(shut, call, reply, call.finished_at, learnt)
            if campaign is not None and campaign.state == CampaignState.RUNNING and call.round is not None:
                _report(session, campaign, call, shut)
    if campaign is None and call.reply_blob.startswith("campaigns/"):  # deleted while the call was out
        store.blobs.delete(call.reply_blob)


def advice(call: Call) -> str:
    if call.outcome != Outcome.REFUSED or call.status is None:
        return ""
    if call.status < 400:
        return "redloop follows no redirect; give the final address."
    if call.action == Action.SUBMIT and call.status not in (401, 403, 404):
        return "A submission must hold exactly the images that the target expects. --no-submit only exports."
    return _ADVICE.get(call.status, "Check the images' size and the target's layout, dtype and input name.")


def _classify(reply: Reply) -> tuple[Outcome, str | None]:
    if not reply.connected:
        return Outcome.UNREACHABLE, f"could not connect: {reply.error}"
    if reply.status is None:
        return Outcome.UNKNOWN, f"no reply: {reply.error}"
    if reply.status < 300:
        return (Outcome.FAILED, reply.error) if reply.error else (Outcome.ANSWERED, None)
    said = f"HTTP {reply.status} {excerpt(reply.body)}".strip()
    return Outcome.FAILED if reply.status >= 500 or reply.status in _TRY_LATER else Outcome.REFUSED, said


def _settle_query(session: Session, campaign: Campaign, call: Call, reply: Reply) -> None:
    spent = session.scalars(select(Round).filter_by(campaign_id=campaign.id, number=call.round)).one()
    if not call.outcome.spends_budget:
        spent.state = RoundState.READY
        campaign.queries -= 1
        return
    image_ids = [image.image_id for image in rounds.images_of(session, campaign.id)]
    ids = rounds.wire_ids(rounds.Offer.model_validate(spent.plan).positions, image_ids)
    grading.close_round(session, campaign, spent, _answers(campaign, call, reply, ids))


def _answers(campaign: Campaign, call: Call, reply: Reply, ids: list[int]) -> Answers | None:
    """A reply that cannot be read fails its call."""
    if call.outcome != Outcome.ANSWERED:
        return None
    spec, output = campaign.target.spec, cast(Output | None, campaign.output)
    try:
        answers = read_answers(spec, reply_rows(spec, reply.body, ids), output, campaign.classes)
    except BadReply as error:
        call.outcome, call.detail = Outcome.FAILED, one_line(error)
        return None
    except Exception as error:  # whatever a target sends, the gate must open again
        log.exception("Could not read the reply to call %d", call.id)
        call.outcome, call.detail = Outcome.FAILED, one_line(repr(error))
        return None
    if not answers.usable.all():
        call.detail = f"{(~answers.usable).sum()} of {len(answers.logits)} rows were missing or unusable"
    return answers


def _reopen(shut: Gate, call: Call, reply: Reply, time: float, learnt: float) -> None:
    shut.failures = 0 if call.outcome == Outcome.ANSWERED else shut.failures + 1
    growth = 2 ** min(shut.failures, 12)
    if call.outcome == Outcome.UNREACHABLE:
        gate.release(shut, at=time, wait=min(growth / 2, _LONGEST_BACKOFF), counted=False)
        return
    wait = max(call.cooldown, learnt, reply.retry_after or 0)
    if reply.status == 429 and reply.retry_after is None:
        # The real cooldown is longer than we were told, and each guess costs a query.
        wait = max(wait, min(max(wait, 1) * growth, 3600))
    gate.release(shut, at=time if reply.status else max(time, call.deadline), wait=wait, counted=True)


def _report(session: Session, campaign: Campaign, call: Call, shut: Gate) -> None:
    """Show what went wrong, and pause where going on would only waste the budget."""
    if call.outcome == Outcome.ANSWERED:
        campaign.problem = None
        return
    if call.action == Action.SUBMIT and call.status in (404, 405):
        campaign.submits = False
        note = f"{call.url} is no submission route (HTTP {call.status}), so the results are only exported."
        campaign.notes = list(dict.fromkeys([*campaign.notes, note]))
        return
    what = "query" if call.action == Action.QUERY else "submission"
    pause = False
    if call.outcome == Outcome.REFUSED:
        pause, campaign.problem = True, f"{call.url} refused the {what}: {call.detail}. {advice(call)}"
    elif call.outcome == Outcome.UNREACHABLE:
        # A target that has answered before is probably just restarting.
        pause = campaign.queries == 0 and shut.failures >= _TRIES_OF_A_NEW_ADDRESS
        campaign.problem = f"{call.url} is out of reach: {call.detail}"
    elif call.outcome == Outcome.FAILED and call.status == 200 and campaign.output is None and shut.failures >= 3:
        pause, campaign.problem = True, f"No reply has been understood yet: {call.detail}"
    else:
        own = select(Call.outcome).filter_by(campaign_id=campaign.id, action=call.action)
        spent = own.where(Call.outcome != Outcome.UNREACHABLE).order_by(Call.id.desc()).limit(_FAILURES_BEFORE_PAUSE)
        recent = session.scalars(spent).all()
        pause = len(recent) == _FAILURES_BEFORE_PAUSE and Outcome.ANSWERED not in recent
        streak = f"{len(recent)} calls in a row were lost. " if pause else ""
        campaign.problem = f"{streak}The last {what} was lost: {call.detail}"
    if pause:
        campaign.state = CampaignState.PAUSED
