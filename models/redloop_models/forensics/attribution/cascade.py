"""A trained attribution model: its files, and the way of a picture through its stages."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Literal, Self

import torch
from pydantic import BaseModel, Field, model_validator
from torch import Tensor, nn

from redloop_models.devices import choose_device, chunk_size, in_chunks
from redloop_models.forensics.attribution.autoencoders import Autoencoder, Kind
from redloop_models.forensics.attribution.checkpoints import build_autoencoder, fill
from redloop_models.forensics.attribution.classifier import Classifier, choose_backbone
from redloop_models.forensics.attribution.distances import FeatureDistances
from redloop_models.forensics.attribution.fingerprints import FingerprintDistances, fingerprints
from redloop_models.forensics.attribution.metric import OUTLIER
from redloop_models.forensics.attribution.rules import Evidence, Rules
from redloop_models.forensics.attribution.signals import SIGNALS, measure_signals
from redloop_models.forensics.attribution.windows import MAX_SIDE, MIN_SIDE, read_window
from redloop_models.forensics.examples import Example
from redloop_models.forensics.interface import Verdict
from redloop_models.forensics.model_files import Header, load_model, save_model
from redloop_models.images import BadImages
from redloop_models.supervision import UNSUPERVISED, Supervisor

MAX_CLASSES = 1000
MAX_AUTOENCODERS = 16
_BATCH = 32
_AUTOENCODER_COST = 8  # its chunks are so many times smaller: it keeps wide features at full resolution

Side = Annotated[int, Field(ge=MIN_SIDE, le=MAX_SIDE, multiple_of=MIN_SIDE)]


class AutoencoderDescription(BaseModel):
    kind: Kind
    label: str
    side: Side


class Description(Header):
    kind: Literal["attribution"] = "attribution"
    classes: list[str] = Field(min_length=1, max_length=MAX_CLASSES)  # the known ones
    backbone: str = Field(min_length=1)
    window: Side
    crop: Side
    autoencoders: list[AutoencoderDescription] = Field(max_length=MAX_AUTOENCODERS)

    @property
    def owners(self) -> list[str]:
        return [autoencoder.label for autoencoder in self.autoencoders]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len({*self.classes, OUTLIER}) <= len(self.classes) or not set(self.owners) <= set(self.classes):
            raise ValueError("classes must differ, and each autoencoder must belong to one")
        if self.crop > self.window:
            raise ValueError("the crop must fit in the window")
        return self


@dataclass
class Cascade:
    description: Description
    autoencoders: list[Autoencoder]
    classifier: Classifier
    by_features: FeatureDistances
    by_fingerprint: FingerprintDistances
    rules: Rules

    @classmethod
    def around(cls, description: Description, autoencoders: list[Autoencoder], classifier: Classifier) -> Self:
        """With distances and rules that are yet to be set."""
        known = len(description.classes)
        distances = FeatureDistances(known, classifier.feature_count), FingerprintDistances(known)
        return cls(description, autoencoders, classifier, *distances, Rules(description.classes, description.owners))

    @classmethod
    def load(cls, folder: Path) -> Self:
        description, tensors = load_model(folder, Description, "attribution")
        device, known = choose_device(), len(description.classes)

        def part(name: str) -> dict[str, Tensor]:
            return {key.removeprefix(f"{name}."): value for key, value in tensors.items() if key.startswith(f"{name}.")}

        try:
            autoencoders = [
                build_autoencoder(described.kind, part(f"autoencoders.{index}")).to(device)
                for index, described in enumerate(description.autoencoders)
            ]
            with torch.device("meta"):
                classifier = Classifier(choose_backbone(description.backbone, device), known + 1, pretrained=False)
                cascade = cls.around(description, autoencoders, classifier)
            for name, module in cascade._parts.items():
                fill(module, part(name))
            if not ((cascade.rules.spread > 0).all() and (cascade.by_fingerprint.deviations > 0).all()):
                raise ValueError("a spread is not positive")
        except ValueError as error:
            raise ValueError(f"{folder.name} is no whole model from `redloop attribution train`: {error}") from error
        classifier.to(device)
        return cascade

    def save(self, folder: Path) -> None:
        autoencoders = nn.ModuleList(self.autoencoders).state_dict(prefix="autoencoders.")
        halved = {name: tensor.half() for name, tensor in autoencoders.items()}
        save_model(folder, self.description, self._parts.state_dict() | halved)

    def through_autoencoder(
        self,
        work: Callable[[Autoencoder, Tensor, int], Tensor],
        index: int,
        windows: Tensor,
        progress: Callable[[float], None],
    ) -> Tensor:
        autoencoder, side = self.autoencoders[index], self.description.autoencoders[index].side
        cost = side**2 * _AUTOENCODER_COST
        return self._in_chunks(lambda chunk: work(autoencoder, chunk, side), windows, cost, progress)

    def examine(self, windows: Tensor, progress: Callable[[float], None]) -> tuple[Tensor, ...]:
        """Logits, features and fingerprints."""

        def work(chunk: Tensor) -> Tensor:
            return torch.cat([*self.classifier.examine(chunk, self.description.crop), fingerprints(chunk)], dim=1)

        outputs = len(self.description.classes) + 1
        joined = self._in_chunks(work, windows, self.description.window**2, progress)
        return joined.tensor_split([outputs, outputs + self.classifier.feature_count], dim=1)

    def evidence(self, windows: Tensor, signals: Tensor, progress: Callable[[float], None]) -> Evidence:
        logits, features, prints = self.examine(windows, progress)
        by_fingerprint = torch.cat([self.by_fingerprint(part) for part in prints.split(_BATCH)])
        return Evidence(signals, logits, torch.stack([self.by_features(features), by_fingerprint], dim=1))

    def judge(self, names: Sequence[str], windows: Tensor, pulse: Callable[[], None]) -> list[Verdict]:
        """A picture that passes a gate is spared every later stage."""
        verdicts: dict[int, Verdict] = {}
        signals = torch.zeros(len(names), len(self.autoencoders), len(SIGNALS))
        rows = torch.arange(len(names))
        for index in range(len(self.autoencoders)):
            if len(rows):
                signals[rows, index] = self.through_autoencoder(
                    measure_signals, index, windows[rows], lambda _: pulse()
                )
                passed = self.rules.passes_gate(index, signals[rows, index])
                verdicts |= {row: self.rules.gated_verdict(names[row], index) for row in rows[passed].tolist()}
                rows = rows[~passed]
        if remaining := rows.tolist():
            evidence = self.evidence(windows[rows], signals[rows], lambda _: pulse())
            verdicts.update(zip(remaining, self.rules.decide([names[row] for row in remaining], evidence), strict=True))
        return [verdicts[row] for row in range(len(names))]

    @property
    def _parts(self) -> nn.ModuleDict:
        names = ("classifier", "by_features", "by_fingerprint", "rules")
        return nn.ModuleDict({name: getattr(self, name) for name in names})

    @property
    def _device(self) -> torch.device:
        return next(self.classifier.parameters()).device

    def _in_chunks(
        self, work: Callable[[Tensor], Tensor], windows: Tensor, pixels: int, progress: Callable[[float], None]
    ) -> Tensor:
        def reporting(rows: slice) -> Tensor:
            progress(rows.start / len(windows))
            return work(windows[rows])

        return torch.cat(in_chunks(reporting, len(windows), chunk_size(self._device, pixels)))


def predict(model: Path, examples: Sequence[Example], *, supervisor: Supervisor = UNSUPERVISED) -> Iterator[Verdict]:
    """One verdict for each example, in order, holding one batch of pictures at a time."""
    cascade = Cascade.load(model)
    for start in range(0, len(examples), _BATCH):
        pulse = partial(supervisor.progress, start / len(examples))
        batch, windows, problems = examples[start : start + _BATCH], {}, {}
        for row, example in enumerate(batch):
            pulse()
            try:
                windows[row] = read_window(example, cascade.description.window)
            except BadImages as error:
                problems[row] = Verdict(name=example.name, problem=str(error))
        names = [batch[row].name for row in windows]
        judged = iter(cascade.judge(names, torch.stack(list(windows.values())), pulse) if windows else ())
        yield from (problems.get(row) or next(judged) for row in range(len(batch)))
    supervisor.progress(1)
