"""The jobs that a request may start."""

from typing import Annotated

from pydantic import Field

from redloop.schemas.evaluations import Dag, Survival, SurvivalCampaign, SurvivalPhotos
from redloop.schemas.forensics import AttributionTraining, Scoring, WatermarkTraining

NewJob = Annotated[
    AttributionTraining | WatermarkTraining | Scoring | Dag | Survival | SurvivalPhotos | SurvivalCampaign,
    Field(discriminator="kind"),
]
