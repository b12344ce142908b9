"""A whole campaign as the command line takes it: flags, or one TOML file with the same keys."""

from pathlib import Path
from typing import Any

from pydantic import Field

from redloop.schemas.campaigns import CampaignOptions, Spending
from redloop.schemas.fields import Name
from redloop.schemas.inputs import Reading
from redloop.schemas.verdicts import Webhook


class RunSpec(Reading, Spending, CampaignOptions):
    images: Path
    target: dict[str, Any] = {}  # noqa: RUF012
    name: Name | None = Field(None, description="Another name starts another campaign on the same inputs")
    surrogates: list[str] = Field(
        [], max_length=16, description="A published model, a file from `surrogate train`, or FILE.py:NAME"
    )
    start_from: Path | None = Field(None, description="A folder of results, whose examples are asked first")
    webhook: Webhook | None = Field(
        None, description="An address to tell when it finishes, fails or pauses. Default: REDLOOP_WEBHOOK"
    )
    annotations: Path | None = Field(
        None, description="For boxes: a COCO file of the true objects, which also gives mAP and recall"
    )
    out: Path = Field(Path("results"), description="The folder for the results")
