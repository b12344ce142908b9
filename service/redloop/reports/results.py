"""A campaign's results at one moment."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from statistics import median
from typing import Any

import numpy as np
from sqlalchemy import func, select

from redloop.errors import Conflict
from redloop.resources import views
from redloop.rounds.lifecycle import images_of
from redloop.rounds.pixels import StoredPixels
from redloop.schemas.campaigns import CallView, RoundView
from redloop.schemas.states import Action, Outcome, Owner
from redloop.store import Store, find
from redloop.store.tables import Call, Campaign, Round
from redloop_models.core.pictures import Picture

_LAST_QUERIES = 40


class Results:
    def __init__(self, store: Store, campaign_id: int) -> None:
        with store.snapshot() as session:
            self.campaign = views.campaign_view(session, campaign_id)
            if self.campaign.score is None:
                raise Conflict(
                    self.campaign.problem or "the target has not answered yet, so there is nothing to export"
                )
            row, self._image_rows = find(session, Campaign, campaign_id), images_of(session, campaign_id)
            self.target, self.medium, self.dataset_digest = row.target.spec, row.medium, row.dataset.digest
            self.images = [views.image_view(image, row.options.norm) for image in self._image_rows]
            self.curve = views.robustness_curve(session, campaign_id)
            spent = select(Round).where(Round.campaign_id == campaign_id, Round.phases.is_not(None))
            self.rounds = [RoundView.model_validate(each) for each in session.scalars(spent.order_by(Round.number))]
            own = (Call.campaign_id == campaign_id, Call.owner != Owner.SWEEP)
            counted = select(Call.action, Call.outcome, func.count()).where(*own).group_by(Call.action, Call.outcome)
            self.outcomes = Counter({(action, outcome): count for action, outcome, count in session.execute(counted)})
            last = select(Call).where(*own, Call.action == Action.QUERY).order_by(Call.id.desc()).limit(_LAST_QUERIES)
            self.last_queries = [CallView.model_validate(call) for call in session.scalars(last)][::-1]
        self._pixels = StoredPixels(store, row)

    def original(self, position: int) -> np.ndarray:
        return self._pixels.original(position)

    def entries(self, positions: Sequence[int] | None = None) -> Iterator[Picture]:
        """What the score is of: each image's best example, or else its substitute, or else its original."""
        rows = self._image_rows if positions is None else [self._image_rows[each] for each in positions]
        return self._pixels.entries(rows)

    def pictures(self) -> Iterator[Picture]:
        """As `entries`, with the original in place of a substitute."""
        for image, entry in zip(self.images, self.entries(), strict=True):
            yield entry if image.fooled else Picture(self.original(image.position))

    @cached_property
    def examples(self) -> np.ndarray:
        """The entries as one array."""
        if self.campaign.shape is None:
            raise Conflict("the images are of mixed sizes, so they make no one array; take examples.zip")
        examples = np.empty((len(self.images), *self.campaign.shape), np.float32)
        for row, entry in zip(examples, self.entries(), strict=True):
            row[:] = entry.pixels
        return examples

    @cached_property
    def summary(self) -> dict[str, Any]:
        campaign = self.campaign
        changes = [image.norm or 0 for image in self.images if image.fooled and not image.already_wrong]
        told = ("id", "name", "state", "score", "fooled", "images", "already_wrong", "score_without_already_wrong")
        told_too = ("substitutes", "at_goal", "unconfirmed", "noisy", "queries", "asked", "answered", "budget")
        return {
            **{name: getattr(campaign, name) for name in (*told, *told_too, "rounds_spent", "rounds")},
            "median_norm": median(changes) if changes else None,
            "median_l2": median(changes) if changes and campaign.options.norm == "l2" else None,
            "measured_at": campaign.measured_at and campaign.measured_at.isoformat(timespec="seconds"),
            "query_outcomes": {
                outcome: count for (action, outcome), count in self.outcomes.items() if action == Action.QUERY
            },
            "submissions": self.outcomes[Action.SUBMIT, Outcome.ANSWERED],
            "submitted_score": campaign.submitted_score,
            "remote_score": campaign.remote_score,
            "score_by_round": [each.score for each in self.rounds],
            "compute_seconds_by_round": [round(each.compute_seconds, 2) for each in self.rounds],
            "target": self.target.url,
            "output": campaign.output,
            "methods": campaign.methods,
            "surrogates": campaign.surrogates,
            "pins": {
                image.name: pins for image in self.images if (pins := image.override.model_dump(exclude_none=True))
            },
            "criterion": campaign.options.criterion.name,
            **campaign.options.model_dump(),
            "notes": campaign.notes,
        }
