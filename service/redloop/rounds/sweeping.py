"""A waiting sweep's queries: built for the outbox, and heard. When all are spent, the job goes back to the workers."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from redloop.outbox.dispatch import Parcel
from redloop.outbox.outcomes import advice
from redloop.outbox.transport import Reply
from redloop.protocols import query_request
from redloop.queue import jobs
from redloop.rounds import lifecycle
from redloop.rounds.replies import answers_to
from redloop.schemas.states import Action, JobState, Outcome, Owner
from redloop.store import Store, find
from redloop.store.tables import Call, Campaign, Image, Job, SweepQuery

_LOSSES_BEFORE_STOPPING = 4


def rank_of(logits: np.ndarray, label: int) -> int:
    """How many classes are above the label. One that the target did not report is below all that it did."""
    own = logits[label] if label < len(logits) else np.nan
    return int((logits > (-np.inf if np.isnan(own) else own)).sum())


def parcels(store: Store, job_id: int) -> Iterator[Parcel]:
    """The next query alone, since each may be the one that stops the sweep."""
    with store.read() as session:
        unsent = select(SweepQuery).filter_by(job_id=job_id, call_id=None).order_by(SweepQuery.id)
        if (query := session.scalar(unsent.limit(1))) is None:
            return
        campaign = find(session, Campaign, query.campaign_id)
        target, medium, ids = campaign.target, campaign.medium, _wire_ids(session, campaign, query)
    request = query_request(target.spec, [medium.carry(pixels) for pixels in store.blobs.array(query.blob)], ids)
    yield Parcel(
        owner=Owner.SWEEP,
        target=target,
        action=Action.QUERY,
        request=request,
        pictures=len(ids),
        claim=partial(_claim, query),
    )


def hear(session: Session, campaign: Campaign, ended: Sequence[tuple[Call, Reply | None]]) -> None:
    for call, reply in ended:
        query = session.scalars(select(SweepQuery).filter_by(call_id=call.id)).one()
        if not call.outcome.spends_budget:
            query.call_id = None
        elif answers := answers_to(campaign, call, reply, _wire_ids(session, campaign, query)):
            campaign.space, ranks = answers.space, list[int | None]()
            for slot, logits, usable in zip(query.slots, answers.logits, answers.usable, strict=True):
                label = find(session, Image, (campaign.id, slot[0])).label or 0
                scores = campaign.options.criterion.scores(logits[None], answers.space)[0] if usable else None
                ranks.append(None if scores is None else rank_of(scores, label))
            query.ranks = ranks
        job = session.get(Job, query.job_id, with_for_update=True) if query.job_id else None
        if job is not None and job.state == JobState.WAITING:
            _follow(session, job, call, renewable=bool(reply and reply.token_expired))


def stop(session: Session, job_id: int, failure: str) -> None:
    if (job := session.get(Job, job_id, with_for_update=True)) is not None and job.state == JobState.WAITING:
        jobs.stop_waiting(job, failure)


def _claim(seen: SweepQuery, session: Session) -> Callable[[Call], None] | None:
    campaign = session.get(Campaign, seen.campaign_id, with_for_update={"key_share": True})
    job = session.get(Job, seen.job_id, with_for_update=True) if campaign else None
    query = session.get(SweepQuery, seen.id)
    if not (campaign and job and query) or job.state != JobState.WAITING or query.call_id is not None:
        return None

    def accept(call: Call) -> None:
        call.campaign_id, call.campaign_name, job.dispatched_at = campaign.id, campaign.name, call.sent_at
        session.flush()
        query.call_id = call.id

    return accept


def _follow(session: Session, job: Job, call: Call, *, renewable: bool) -> None:
    own = select(Call.outcome).join(SweepQuery, SweepQuery.call_id == Call.id).filter_by(job_id=job.id)
    spent = [each for each in session.scalars(own.order_by(Call.id)) if each != Outcome.SENDING]
    total = session.execute(select(func.count()).where(SweepQuery.job_id == job.id)).scalar_one()
    job.progress, job.error = len(spent) / total, None if call.outcome == Outcome.ANSWERED else call.detail
    recent = spent[-_LOSSES_BEFORE_STOPPING:]
    if call.outcome == Outcome.REFUSED and not renewable:
        jobs.stop_waiting(job, f"{call.url} refused the query: {call.detail}. {advice(call)}")
    elif len(spent) == total:
        jobs.stop_waiting(job)
    elif len(recent) == _LOSSES_BEFORE_STOPPING and Outcome.ANSWERED not in recent:
        jobs.stop_waiting(job, f"{len(recent)} queries in a row were lost: {call.detail}")


def _wire_ids(session: Session, campaign: Campaign, query: SweepQuery) -> list[int]:
    return lifecycle.wire_ids(session, campaign, [slot[0] for slot in query.slots])
