"""A campaign's results at one moment."""

from collections import Counter
from functools import cached_property
from statistics import median
from typing import Any

import numpy as np
from sqlalchemy import select

from redloop.errors import Conflict
from redloop.reports.examples import best_examples, originals
from redloop.resources import views
from redloop.rounds.rounds import images_of
from redloop.schemas.campaigns import CallView, ImageView, RoundView
from redloop.schemas.states import Action, Outcome
from redloop.store import Store, find
from redloop.store.tables import Call, Campaign, Round, Surrogate


class Results:
    def __init__(self, store: Store, campaign_id: int) -> None:
        self._store = store
        with store.snapshot() as session:
            self.campaign = views.campaign_view(session, campaign_id)
            if self.campaign.score is None:
                raise Conflict(
                    self.campaign.problem or "the target has not answered yet, so there is nothing to export"
                )
            self._row, self._image_rows = find(session, Campaign, campaign_id), images_of(session, campaign_id)
            self.target = self._row.target.spec
            self.images = [ImageView.model_validate(image) for image in self._image_rows]
            self.curve = views.robustness_curve(session, campaign_id)
            self.surrogates = [find(session, Surrogate, each).name for each in self.campaign.surrogate_ids]
            spent = select(Round).where(Round.campaign_id == campaign_id, Round.phases.is_not(None))
            self.rounds = [RoundView.model_validate(row) for row in session.scalars(spent.order_by(Round.number))]
            own = select(Call).where(Call.campaign_id == campaign_id, Call.round.is_not(None))  # not a sweep's
            calls = session.scalars(own.order_by(Call.id))
            self.calls = [CallView.model_validate(call) for call in calls]

    @cached_property
    def examples(self) -> np.ndarray:
        return best_examples(self._store, self._row, self._image_rows)

    def pairs(self, positions: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """The originals and best examples of some images."""
        images = [self._image_rows[position] for position in positions]
        return originals(self._store, self._row, positions), best_examples(self._store, self._row, images)

    @cached_property
    def summary(self) -> dict[str, Any]:
        campaign = self.campaign
        changes = [image.l2 for image in self.images if image.l2]
        delivered = [call for call in self.calls if call.action == Action.SUBMIT and call.outcome == Outcome.ANSWERED]
        return {
            "id": campaign.id,
            "name": campaign.name,
            "state": campaign.state,
            "score": campaign.score,
            "fooled": campaign.fooled,
            "images": campaign.images,
            "already_wrong": campaign.already_wrong,
            "score_without_already_wrong": campaign.score_without_already_wrong,
            "median_l2": median(changes) if changes else None,
            "queries": campaign.queries,
            "rounds": campaign.rounds,
            "query_outcomes": dict(Counter(call.outcome for call in self.calls if call.action == Action.QUERY)),
            "submissions": len(delivered),
            "submitted_score": campaign.submitted_score,
            "remote_score": delivered[-1].remote_score if delivered else None,
            "score_by_round": [each.score for each in self.rounds],
            "compute_seconds_by_round": [round(each.compute_seconds, 2) for each in self.rounds],
            "target": self.target.url,
            "output": campaign.output,
            "surrogates": self.surrogates,
            **campaign.options.model_dump(),
            "notes": campaign.notes,
        }
