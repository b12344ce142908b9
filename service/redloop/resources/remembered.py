"""Keeps what is worked out from all of a campaign's answers, so that viewing it again does not read them again."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from sqlalchemy.orm import Session

from redloop.store.tables import Campaign

Result = TypeVar("Result")

_CAMPAIGNS_KEPT = 64


def until_it_changes(work: Callable[[Session, Campaign], Result]) -> Callable[[Session, Campaign], Result]:
    """Decorate a function of a campaign. Its callers share each result, and must not change it."""
    known: dict[tuple[object, ...], Result] = {}

    @wraps(work)
    def remembered(session: Session, campaign: Campaign) -> Result:
        progress = campaign.revision, campaign.asked, campaign.answered, campaign.exhausted
        key = campaign.folder, *progress, campaign.options.model_dump_json()
        if (result := known.get(key)) is None:
            if len(known) >= _CAMPAIGNS_KEPT:
                known.clear()
            result = known[key] = work(session, campaign)
        return result

    return remembered
