"""A campaign's results at one moment."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from sqlalchemy import func, select

from redloop.errors import Conflict
from redloop.reports.archive import Finding, Manifest, digest_of
from redloop.reports.changes import kinds_of_change
from redloop.reports.charts import campaign_charts
from redloop.resources import views
from redloop.resources.answers import drawn_pictures
from redloop.rounds.lifecycle import images_of
from redloop.rounds.pixels import StoredPixels
from redloop.schemas.campaigns import CallView, ImageView, RoundView
from redloop.schemas.inputs import DatasetDetails
from redloop.schemas.states import Action, Outcome, Owner
from redloop.store import Store, find
from redloop.store.originals import Catalogue, Originals
from redloop.store.tables import Call, Campaign, Round
from redloop_models.core.pictures import Picture
from redloop_models.core.threat_models import EverydayChange

_LAST_QUERIES = 40


class Results:
    def __init__(self, store: Store, campaign_id: int, *, by_content: bool = True, unheard: bool = False) -> None:
        """Without `by_content` an image is known by its place in its data set, which saves reading its pixels.

        `unheard` says that the command which writes them did not ask the target.
        """
        self._unheard = unheard
        with store.snapshot() as session:
            self.campaign = views.campaign_view(session, campaign_id)
            if self.campaign.verdict is None:
                raise Conflict(
                    self.campaign.problem or "the target has not answered yet, so there is nothing to export"
                )
            self.verdict = self.campaign.verdict
            row, self._image_rows = find(session, Campaign, campaign_id), images_of(session, campaign_id)
            self.target, self.medium, self.dataset_digest = row.target.spec, row.medium, row.dataset.digest
            self._store, self._row = store, row
            self.is_local = row.target.transient
            self.images = [ImageView.model_validate(image) for image in self._image_rows]
            self.charts = campaign_charts(session, [campaign_id])
            self.kinds = kinds_of_change(session, row)
            self._dataset, self._catalogue = row.dataset, Catalogue.of(row.dataset)
            self._as_read, self._by_content = Originals(store, row.dataset), by_content
            limits = [row.budget, row.rounds and row.rounds * row.allowance.width]
            self._allowed = min(each for each in limits if each)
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

    def drawn(self, position: int) -> dict[str, bytes]:
        """Its original and its example as PNG with the answers drawn on them, where the target gives boxes."""
        return drawn_pictures(self._store, self._row, self._image_rows[position])

    def as_read(self, position: int) -> np.ndarray:
        """The original before any rounding."""
        return self._as_read[position]

    def entry(self, position: int) -> Picture | None:
        """Its example or substitute, unless it needed none."""
        if not _has_entry(self.images[position]):
            return None
        return replace(next(self.entries([position])), change=self._change(position))

    def _change(self, position: int) -> tuple[int, float] | None:
        row, model = self._image_rows[position], self.campaign.options.threat_model
        best = row.state.find(row.best_observation)
        if not isinstance(model, EverydayChange) or best is None or best.parameter is None:
            return None
        return int(best.parameter), model.strength_of(best.norm, int(best.parameter))

    def picture(self, observation: int) -> Picture:
        return self._pixels.sent(observation)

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

    @property
    def _target_title(self) -> str:
        return self.campaign.target_name if self.is_local else self.target.url

    @property
    def starts(self) -> int:
        return sum(image.start is not None for image in self._image_rows)

    @cached_property
    def manifest(self) -> Manifest:
        def digest(position: int) -> str:
            return digest_of(self.as_read(position)) if self._by_content else f"{self.dataset_digest} {position}"

        return Manifest(
            name=self.campaign.name,
            options=self.campaign.options,
            allowed=self._allowed,
            had_starts=self.starts > 0,
            jpeg=self.medium.jpeg_quality is not None,
            shortfall=self.verdict.shortfall,
            checked=True,
            target=self._target_title,
            measured_at=self.campaign.measured_at,
            unheard=self._unheard,
            catalogue=self._catalogue,
            from_pictures=self._dataset.from_pictures,
            notes=self._dataset.notes,
            details=DatasetDetails.model_validate((self._dataset.details or {}) | {"classes": []}),
            findings=[
                Finding(
                    digest=digest(image.position),
                    right=image.right,
                    norm=image.norm if image.fooled else None,
                    has_entry=_has_entry(image),
                    unreported_norm=None if image.fooled and image.broken_at == image.norm else image.broken_at,
                    change=self._change(image.position),
                    clean_margin=row.state.clean.answer.margin if row.state.clean else None,
                )
                for image, row in zip(self.images, self._image_rows, strict=True)
            ],
        )

    @cached_property
    def summary(self) -> dict[str, Any]:
        campaign, verdict = self.campaign, self.verdict
        median_norm = verdict.median_change and verdict.median_change.norm
        told = ("id", "name", "state", "score", "fooled", "images", "already_wrong", "score_without_already_wrong")
        told_too = ("substitutes", "at_goal", "unconfirmed", "noisy", "queries", "asked", "answered", "budget")
        return {
            "verdict": " ".join(verdict.sentences),
            "caveat": verdict.caveat,
            "clean_accuracy": verdict.clean.accuracy,
            "clean_accuracy_interval": [verdict.clean.low, verdict.clean.high],
            "robust_accuracy": [
                each.model_dump(include={"radius", "accuracy", "low", "high", "supported", "rejected"})
                for each in verdict.robust
            ],
            **verdict.model_dump(
                include={"outcome", "passed", "failed_checks", "shortfall", "still_falling", "white_box"}
            ),
            **(
                {"detections": [each.model_dump() for each in verdict.detections.qualities]}
                if verdict.detections
                else {}
            ),
            "slope_estimate": verdict.slope_estimate and verdict.slope_estimate.norm,
            **{name: getattr(campaign, name) for name in (*told, *told_too, "rounds_spent", "rounds")},
            "median_norm": median_norm,
            "measured_at": campaign.measured_at and campaign.measured_at.isoformat(timespec="seconds"),
            "query_outcomes": {
                outcome: count for (action, outcome), count in self.outcomes.items() if action == Action.QUERY
            },
            "submissions": self.outcomes[Action.SUBMIT, Outcome.ANSWERED],
            "submitted_score": campaign.submitted_score,
            "remote_score": campaign.remote_score,
            "score_by_round": [each.score for each in self.rounds],
            "compute_seconds_by_round": [round(each.compute_seconds, 2) for each in self.rounds],
            "target": self._target_title,
            "output": campaign.output,
            "target_type": campaign.target_type,
            "methods": campaign.methods,
            "surrogates": campaign.surrogates,
            **{name: value for name, value in campaign.findings.items() if not name.endswith("_note")},
            "starts": self.starts,
            "pins": {
                image.name: pins for image in self.images if (pins := image.override.model_dump(exclude_none=True))
            },
            "criterion": campaign.options.criterion.name,
            **campaign.options.model_dump(),
            **({"norm": None, "changes": [each.summary for each in self.kinds]} if campaign.options.change else {}),
            "notes": campaign.notes,
        }


def _has_entry(image: ImageView) -> bool:
    return image.best_observation is not None and not image.already_wrong
