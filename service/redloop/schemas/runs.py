"""A whole campaign as the command line takes it: flags, or one TOML file with the same keys."""

from pathlib import Path
from typing import Any

from pydantic import Field

from redloop.schemas.campaigns import Budget, CampaignOptions
from redloop.schemas.fields import Name
from redloop.schemas.inputs import Reading


class RunSpec(Reading, CampaignOptions):
    images: Path
    target: dict[str, Any] = {}  # noqa: RUF012
    name: Name | None = Field(None, description="Another name starts another campaign on the same inputs")
    rounds: Budget = 24
    surrogates: list[str] = Field([], max_length=16, description="A timm name or a file from `surrogate train`")
    out: Path = Field(Path("results"), description="The folder for the results")
