"""Takes a campaign's query or submission through the gate. The request is built first, outside any lock."""

from sqlalchemy.orm import Session, undefer

from redloop.outbox import calls
from redloop.outbox.calls import Outgoing
from redloop.protocols.requests import npz_bytes, query_request, submission_request
from redloop.reports.examples import best_examples
from redloop.resources.targets import key_of
from redloop.rounds import grading, rounds
from redloop.schemas.states import Action, CampaignState, RoundState
from redloop.store import Store, find
from redloop.store.tables import Campaign, Round


def begin_query(store: Store, round_id: int) -> Outgoing | None:
    with store.read() as session:
        ready = session.get(Round, round_id, options=[undefer(Round.plan)])
        if ready is None or ready.candidates_blob is None:
            return None
        target = find(session, Campaign, ready.campaign_id).target
        image_ids = [image.image_id for image in rounds.images_of(session, ready.campaign_id)]
    ids = rounds.wire_ids(rounds.Offer.model_validate(ready.plan).positions, image_ids)
    key = key_of(store, target)
    request = query_request(target.spec, key, store.blobs.array(ready.candidates_blob), ids)

    with store.write() as session:
        campaign = lock_running(session, ready.campaign_id)
        current = session.get(Round, round_id)
        if campaign is None or current is None or current.state != RoundState.READY:
            return None
        if campaign.queries >= campaign.rounds or campaign.target_id != target.id:
            return None
        if outgoing := calls.begin(session, target, Action.QUERY, request, key, campaign.folder):
            outgoing.call.campaign_id, outgoing.call.round = campaign.id, current.number
            current.state = RoundState.SENDING
            campaign.queries += 1
        return outgoing


def begin_submission(store: Store, campaign_id: int) -> Outgoing | None:
    with store.read() as session:
        seen = find(session, Campaign, campaign_id)
        target, images = seen.target, rounds.images_of(session, campaign_id)
    key = key_of(store, target)
    request = submission_request(
        target.spec, key, "submission.npz", npz_bytes(images=best_examples(store, seen, images))
    )

    with store.write() as session:
        campaign = lock_running(session, campaign_id)
        if campaign is None or campaign.score != grading.score_of(images) or not has_news(campaign):
            return None
        if outgoing := calls.begin(session, target, Action.SUBMIT, request, key, campaign.folder):
            call = outgoing.call
            call.campaign_id, call.round, call.score = campaign.id, campaign.queries, campaign.score
            campaign.submitted_at = call.sent_at
        return outgoing


def has_news(campaign: Campaign) -> bool:
    """Whether the best examples are better than any that the target has been given."""
    given = 1 if campaign.submitted_score is None else campaign.submitted_score
    return campaign.submits and campaign.score is not None and campaign.score < given


def lock_running(session: Session, campaign_id: int) -> Campaign | None:
    """None also when somebody else has the row: the next tick will come back to it."""
    campaign = session.get(Campaign, campaign_id, with_for_update={"key_share": True, "skip_locked": True})
    return campaign if campaign is not None and campaign.state == CampaignState.RUNNING else None
