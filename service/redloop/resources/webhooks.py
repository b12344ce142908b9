"""Tells the address that a user named when a campaign finishes, fails or pauses.

Such an address is often its own password, so it is stored encrypted and appears in no log, view or message.
"""

import html
import logging
import time
from contextlib import closing, suppress
from typing import Any

import httpx
from pydantic import SecretStr
from sqlalchemy import select, update

from redloop.errors import NotFound
from redloop.outbox.transport import Transport
from redloop.resources import views
from redloop.schemas.campaigns import CampaignView
from redloop.schemas.states import CampaignState
from redloop.store import Store, events, find
from redloop.store.tables import Campaign

log = logging.getLogger(__name__)

_TOLD = (CampaignState.FINISHED, CampaignState.FAILED, CampaignState.PAUSED)
_PAUSES = (0, 1, 4)  # before each try
_TIMEOUT, _LOOK_SECONDS = 10, 1
_IN_MESSAGE = {"id", "name", "state", "problem", "score", "fooled", "images", "queries", "asked", "verdict"}

_UNANNOUNCED = select(Campaign.id).where(
    Campaign.sealed_webhook.is_not(None), Campaign.announced.is_distinct_from(Campaign.state)
)


def set_address(store: Store, campaign_id: int, address: SecretStr | None) -> None:
    sealed = None if address is None else store.vault.seal(address.get_secret_value())
    with store.write() as session:
        campaign = find(session, Campaign, campaign_id, lock=True)
        campaign.sealed_webhook, campaign.announced = sealed, None


def announce_all(store: Store) -> None:
    """A step of a server's loop. It ends with a rest, so that the loop does not look ten times a second."""
    with store.read() as session:
        changed = session.scalars(_UNANNOUNCED).all()
    for campaign_id in changed:
        with suppress(NotFound):  # deleted meanwhile
            announce(store, campaign_id)
    time.sleep(_LOOK_SECONDS)


def announce(store: Store, campaign_id: int) -> None:
    """If its state has changed since the last time. Of several processes, the first to note the change calls."""
    with store.snapshot() as session:
        stored = find(session, Campaign, campaign_id)
        if stored.sealed_webhook is None or stored.announced == stored.state:
            return
        campaign = views.campaign_view(session, campaign_id)
    with store.write() as session:
        unchanged = update(Campaign).filter_by(id=campaign_id, state=campaign.state, announced=stored.announced)
        if not session.execute(unchanged.values(announced=campaign.state)).rowcount:  # type: ignore[attr-defined]
            return
    if campaign.state not in _TOLD:
        return
    trouble = _deliver(httpx.URL(store.vault.unseal(stored.sealed_webhook)), _message(campaign))
    told = f"Could not tell the webhook ({trouble})" if trouble else "Told the webhook"
    with store.write() as session:
        text = f"{told} that it is {campaign.state}: {campaign.name}"
        events.record(session, "redloop", text, campaign_id=campaign.id, target_id=campaign.target_id)
    if trouble:
        log.warning("%s that campaign %d is %s", told, campaign.id, campaign.state)


def _message(campaign: CampaignView) -> dict[str, Any]:
    """Chat services show `text`, and would read a name in angle brackets as a mention or a link."""
    said = [campaign.problem] if campaign.problem or not campaign.verdict else campaign.verdict.sentences
    text = " ".join(filter(None, [f"Campaign {campaign.id}, {campaign.name}, is {campaign.state}.", *said]))
    return {"text": html.escape(text, quote=False)} | campaign.model_dump(mode="json", include=_IN_MESSAGE)


def _deliver(address: httpx.URL, message: dict[str, Any]) -> str | None:
    """What went wrong, if anything, in words that cannot hold the address."""
    request = httpx.Request("POST", address, json=message, headers={"User-Agent": "redloop"})
    if address.userinfo:
        request = next(httpx.BasicAuth(address.username, address.password).auth_flow(request))
    with closing(Transport()) as transport:
        for pause in _PAUSES:
            time.sleep(pause)
            reply = transport.exchange(request, deadline=time.monotonic() + _TIMEOUT)
            if reply.connected and (reply.status or 0) < 500:  # it was heard, or may have been
                break
    if reply.status is None:
        return "no answer" if reply.connected else "out of reach"
    return None if httpx.codes.is_success(reply.status) else f"HTTP {reply.status}"
