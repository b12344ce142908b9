"""Moves a campaign on between calls: to its next round, to its end, or to a pause if a round cannot be crafted."""

from sqlalchemy import select

from redloop.rounds import departures, rounds
from redloop.schemas.states import CampaignState, JobState, RoundState
from redloop.store import Store
from redloop.store.tables import Campaign, Job, Round

ENDED_BADLY = Job.state.in_([JobState.FAILED, JobState.CANCELLED])


def is_due(campaign: Campaign, current: Round | None) -> bool:
    """Between rounds, and not just waiting to make its last submission."""
    between = current is None or current.state in (RoundState.ANSWERED, RoundState.LOST)
    return between and (_has_queries_left(campaign) or not departures.has_news(campaign))


def advance(store: Store, campaign_id: int) -> None:
    with store.write() as session:
        campaign = departures.lock_running(session, campaign_id)
        if campaign is None:
            return
        current = rounds.newest(session, campaign)
        if is_due(campaign, current):
            if _has_queries_left(campaign):
                rounds.open_next(session, campaign)
            else:
                campaign.state = CampaignState.FINISHED
                campaign.problem = campaign.problem if campaign.score is None else None
        elif current and (job := session.scalar(select(Job).where(Job.round_id == current.id, ENDED_BADLY).limit(1))):
            reason = job.error if job.state == JobState.FAILED else "it was cancelled"
            campaign.state = CampaignState.PAUSED
            campaign.problem = f"Round {current.number} could not be crafted (job {job.id}): {reason}"
            rounds.discard_unsent(session, campaign)


def _has_queries_left(campaign: Campaign) -> bool:
    return campaign.queries < campaign.rounds and not campaign.exhausted
