"""The trained experts with their calibrations, and how they are kept on disk."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from redloop_models.devices import choose_device
from redloop_models.forensics.model_files import Header, load_model, save_model
from redloop_models.forensics.watermark.dual_stream import LARGEST_SIDE, SMALLEST_SIDE, DualStream
from redloop_models.forensics.watermark.fusion import Calibration, Expert
from redloop_models.forensics.watermark.grouping import MOST_GROUPS
from redloop_models.forensics.watermark.residual import GRAIN_LENGTH, ResidualExpert
from redloop_models.forensics.watermark.template import PATTERN_LENGTH, TemplateExpert
from redloop_models.forensics.watermark.tensor_groups import flatten, group
from redloop_models.forensics.watermark.traces import Traces


class _Description(Header):
    kind: Literal["watermark"] = "watermark"
    calibrations: dict[Expert, Calibration]
    dual_stream_side: int | None = Field(ge=SMALLEST_SIDE, le=LARGEST_SIDE)


@dataclass(frozen=True)
class Detector:
    template: TemplateExpert
    residual: ResidualExpert
    network: DualStream | None
    calibrations: dict[Expert, Calibration]

    @property
    def crop_side(self) -> int:
        return self.network.side if self.network else 0

    def consult(
        self, traces: Traces, progress: Callable[[float], None] = lambda share: None
    ) -> dict[Expert, np.ndarray]:
        """Each expert's own scores."""
        scores: dict[Expert, np.ndarray] = {
            "template": self.template.score(traces.patterns).numpy(),
            "residual": self.residual.score(traces.grains).numpy(),
        }
        if self.network:
            scores["dual_stream"] = self.network.score(traces.crops, progress).numpy()
        return scores

    def save(self, folder: Path) -> None:
        groups = {"template": vars(self.template), "residual": vars(self.residual)}
        if self.network:
            groups["dual_stream"] = self.network.state_dict()
        description = _Description(calibrations=self.calibrations, dual_stream_side=self.crop_side or None)
        save_model(folder, description, flatten(groups))

    @classmethod
    def load(cls, folder: Path) -> Self:
        description, tensors = load_model(folder, _Description, "watermark")
        side = description.dual_stream_side
        damaged = ValueError(f"{folder.name} is damaged: its tensors do not fit its description; train it again")
        experts = {"template", "residual", "dual_stream"} if side else {"template", "residual"}
        if set(description.calibrations) != experts or not _are_sound(tensors):
            raise damaged
        network = DualStream(side, pretrained=False).to(choose_device()) if side else None
        try:
            if network:
                network.load_state_dict(group(tensors, "dual_stream"))
            template, residual = (
                TemplateExpert(**group(tensors, "template")),
                ResidualExpert(**group(tensors, "residual")),
            )
        except (RuntimeError, TypeError) as error:
            raise damaged from error
        return cls(template, residual, network, description.calibrations)


def _are_sound(tensors: dict[str, Tensor]) -> bool:
    def fits(name: str, length: int, most_rows: int | None = None) -> bool:
        tensor = tensors.get(name)
        if tensor is None or tensor.dtype != torch.float32:
            return False
        if most_rows is None:
            return tensor.shape == (length,)
        return tensor.shape[1:] == (length,) and 1 <= len(tensor) <= most_rows

    return (
        fits("template/templates", PATTERN_LENGTH, MOST_GROUPS)
        and fits("residual/signatures", GRAIN_LENGTH, MOST_GROUPS)
        and fits("residual/nuisance", GRAIN_LENGTH, GRAIN_LENGTH)
        and fits("residual/centre", GRAIN_LENGTH)
        and fits("residual/spread", GRAIN_LENGTH)
        and bool((tensors["residual/spread"] > 0).all())
        and all(tensor.float().isfinite().all() for tensor in tensors.values())
    )
