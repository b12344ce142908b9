"""Takes a waiting sweep's queries through the gate, and hands the job back to the workers when all are spent."""

from collections.abc import Callable

import numpy as np
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from redloop.outbox import calls
from redloop.outbox.calls import Outgoing
from redloop.protocols.requests import query_request
from redloop.protocols.scores import Answers
from redloop.queue import jobs
from redloop.resources.targets import key_of
from redloop.rounds import rounds
from redloop.schemas.states import Action, JobState, Outcome
from redloop.store import Store, find
from redloop.store.tables import Call, Campaign, Job, SweepQuery

_LOSSES_BEFORE_STOPPING = 4


def rank_of(logits: np.ndarray, label: int) -> int:
    """How many classes are above the label. One that the target did not report is below all that it did."""
    own = logits[label] if label < len(logits) else np.nan
    return int((logits > (-np.inf if np.isnan(own) else own)).sum())


def begin_query(store: Store, job_id: int) -> Outgoing | None:
    with store.read() as session:
        unsent = session.scalar(
            select(SweepQuery).filter_by(job_id=job_id, call_id=None).order_by(SweepQuery.id).limit(1)
        )
        if unsent is None:
            return None
        target, ids = find(session, Campaign, unsent.campaign_id).target, _wire_ids(session, unsent)
    try:
        key = key_of(store, target)
        request = query_request(target.spec, key, store.blobs.array(unsent.blob), ids)
    except (FileNotFoundError, ValueError) as error:  # it would fail again, and keep others from their turn
        with store.write() as session:
            jobs.stop_waiting(find(session, Job, job_id, lock=True), f"The request could not be built: {error!r}")
        raise

    with store.write() as session:
        campaign = session.get(Campaign, unsent.campaign_id, with_for_update={"key_share": True, "skip_locked": True})
        job = session.get(Job, job_id, with_for_update=True) if campaign else None
        query = session.get(SweepQuery, unsent.id)
        if not (campaign and job and query) or job.state != JobState.WAITING or query.call_id is not None:
            return None
        if outgoing := calls.begin(session, target, Action.QUERY, request, key, campaign.folder):
            outgoing.call.campaign_id, job.dispatched_at = campaign.id, outgoing.call.sent_at
            session.flush()
            query.call_id = outgoing.call.id
        return outgoing


def settle(session: Session, call: Call, read: Callable[[list[int]], Answers | None], advice: str) -> None:
    """`read` gives the reply's answers for the ids that were sent."""
    query = session.scalars(select(SweepQuery).filter_by(call_id=call.id)).one()
    if not call.outcome.spends_budget:
        query.call_id = None
    elif answers := read(_wire_ids(session, query)):
        labels = [image.label or 0 for image in rounds.images_of(session, query.campaign_id)]
        rows = zip(query.slots, answers.logits, answers.usable, strict=True)
        query.ranks = [rank_of(logits, labels[slot[0]]) if usable else None for slot, logits, usable in rows]

    job = session.get(Job, query.job_id, with_for_update=True) if query.job_id else None
    if job is None or job.state != JobState.WAITING:
        return
    own = select(Call.outcome).join(SweepQuery, SweepQuery.call_id == Call.id).filter_by(job_id=job.id)
    spent = [each for each in session.scalars(own.order_by(Call.id)) if each != Outcome.SENDING]
    total = session.execute(select(func.count()).where(SweepQuery.job_id == job.id)).scalar_one()
    job.progress, job.error = len(spent) / total, None if call.outcome == Outcome.ANSWERED else call.detail
    recent = spent[-_LOSSES_BEFORE_STOPPING:]
    if call.outcome == Outcome.REFUSED:
        jobs.stop_waiting(job, f"{call.url} refused the query: {call.detail}. {advice}")
    elif len(spent) == total:
        jobs.stop_waiting(job)
    elif len(recent) == _LOSSES_BEFORE_STOPPING and Outcome.ANSWERED not in recent:
        jobs.stop_waiting(job, f"{len(recent)} queries in a row were lost: {call.detail}")


def _wire_ids(session: Session, query: SweepQuery) -> list[int]:
    image_ids = [image.image_id for image in rounds.images_of(session, query.campaign_id)]
    return rounds.wire_ids([slot[0] for slot in query.slots], image_ids)
