"""A trained attribution model: its files, and the way of a picture through its stages."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

import torch
from pydantic import BaseModel, Field, model_validator
from torch import Tensor, nn

from redloop_models.devices import choose_device
from redloop_models.forensics.attribution.autoencoders import Autoencoder, Kind
from redloop_models.forensics.attribution.branches import Branch, Examination
from redloop_models.forensics.attribution.checkpoints import build_autoencoder, fill
from redloop_models.forensics.attribution.classifier import Classifier, choose_backbone
from redloop_models.forensics.attribution.embeddings import Embedder
from redloop_models.forensics.attribution.fingerprints import LENGTH, fingerprints
from redloop_models.forensics.attribution.grids import GridFinder
from redloop_models.forensics.attribution.handling import HANDLINGS, JUDGED, Handling, with_reason
from redloop_models.forensics.attribution.phases import PhaseNetwork
from redloop_models.forensics.attribution.probes import LinearProbe
from redloop_models.forensics.attribution.rules import DOUBT, IDLE_VALUES
from redloop_models.forensics.attribution.signals import SIGNAL_COUNT, TWO_TRIPS, Signals, measure_signals
from redloop_models.forensics.attribution.textures import PARTS, textures
from redloop_models.forensics.attribution.windows import MAX_SIDE, MIN_SIDE, centre, fitted_within
from redloop_models.forensics.interface import OUTLIER, PictureVerdict
from redloop_models.forensics.model_files import ModelHeader, load_model, save_model
from redloop_models.images import BadImages, PictureFile
from redloop_models.supervision import UNSUPERVISED, Supervisor

MAX_CLASSES = 1000
MAX_AUTOENCODERS = 16

Side = Annotated[int, Field(ge=MIN_SIDE, le=MAX_SIDE, multiple_of=MIN_SIDE)]


class AutoencoderDescription(BaseModel):
    kind: Kind
    label: str
    side: Side
    signals: Signals = TWO_TRIPS


class CascadeDescription(ModelHeader):
    kind: Literal["attribution"] = "attribution"
    classes: list[str] = Field(min_length=1, max_length=MAX_CLASSES)  # the known ones
    backbone: str = Field(min_length=1)
    embeds: bool = False  # whether it holds DINOv2
    reads_phases: bool = False  # whether it holds a phase network, and has rules for margins
    window: Side
    crop: Side
    autoencoders: list[AutoencoderDescription] = Field(max_length=MAX_AUTOENCODERS)

    @property
    def owners(self) -> list[str]:
        return [autoencoder.label for autoencoder in self.autoencoders]

    @property
    def knows_handling(self) -> bool:
        """Format 1 takes every picture to be as its generator saved it."""
        return self.format_version > 1

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len({*self.classes, OUTLIER}) <= len(self.classes) or not set(self.owners) <= set(self.classes):
            raise ValueError("classes must differ, and each autoencoder must belong to one")
        if self.crop > self.window:
            raise ValueError("the crop must fit in the window")
        return self


@dataclass
class Cascade:
    description: CascadeDescription
    autoencoders: list[Autoencoder]
    classifier: Classifier
    embedder: Embedder | None
    phases: PhaseNetwork | None
    router: LinearProbe  # from a picture's textures and fingerprint to its handling
    grids: list[GridFinder]
    branches: dict[Handling, Branch]

    @classmethod
    def around(
        cls,
        description: CascadeDescription,
        autoencoders: list[Autoencoder],
        classifier: Classifier,
        embedder: Embedder | None,
    ) -> Self:
        """With all else yet to be fitted."""
        features = classifier.feature_count + (PARTS[-1] if description.knows_handling else 0)
        # Compression and resizing take a picture out of its autoencoder's range.
        branches = {
            handling: Branch(
                description.classes,
                description.owners if handling == "lossless" else [],
                classifier,
                features,
                embeds=description.embeds,
                doubt=DOUBT if description.format_version > 2 else 0,
            )
            for handling in (JUDGED if description.knows_handling else JUDGED[:1])
        }
        grids = [GridFinder(autoencoder.layout.period) for autoencoder in autoencoders]
        router = LinearProbe(sum(PARTS) + LENGTH, len(HANDLINGS))
        phases = PhaseNetwork(len(description.classes)) if description.reads_phases else None
        return cls(description, autoencoders, classifier, embedder, phases, router, grids, branches)

    @classmethod
    def load(cls, folder: Path) -> Self:
        description, tensors = load_model(folder, CascadeDescription, "attribution")
        device, known = choose_device(), len(description.classes)

        def part(name: str) -> dict[str, Tensor]:
            return {key.removeprefix(f"{name}."): value for key, value in tensors.items() if key.startswith(f"{name}.")}

        try:
            autoencoders = [
                build_autoencoder(described.kind, part(f"autoencoders.{index}")).to(device)
                for index, described in enumerate(description.autoencoders)
            ]
            with torch.device("meta"):
                backbone, is_format_1 = choose_backbone(description.backbone, device), not description.knows_handling
                classifier = Classifier(backbone, known + 1, pretrained=False, fine_colour=is_format_1)
                embedder = Embedder(pretrained=False) if description.embeds else None
                cascade = cls.around(description, autoencoders, classifier, embedder)
            if not description.knows_handling:
                tensors = _from_format_1(tensors, cascade._parts.state_dict())
            if not description.reads_phases:
                tensors = _idle_rules(cascade._parts.state_dict()) | tensors
            for name, module in cascade._parts.items():
                fill(module, part(name))
            for branch in cascade.branches.values():
                if not ((branch.rules.spread > 0).all() and (branch.by_fingerprint.deviations > 0).all()):
                    raise ValueError("a spread is not positive")
        except ValueError as error:
            raise ValueError(f"{folder.name} is no whole model from `redloop attribution train`: {error}") from error
        return cascade.on(device)

    def on(self, device: torch.device) -> Self:
        """Moves the networks that every picture meets."""
        self.classifier.to(device)
        if self.phases:
            self.phases.to(device)
        if self.embedder:
            self.embedder.place_on(device)
        return self

    def save(self, folder: Path) -> None:
        autoencoders = nn.ModuleList(self.autoencoders).state_dict(prefix="autoencoders.")
        halved = {name: tensor.half() for name, tensor in autoencoders.items()}
        if self.embedder:
            halved |= {name: tensor.bfloat16() for name, tensor in self.embedder.state_dict(prefix="embedder.").items()}
        save_model(folder, self.description, self._parts.state_dict() | halved)

    def window_of(self, picture: Tensor) -> Tensor:
        description = self.description
        smallest = description.crop if description.knows_handling else description.window
        return fitted_within(picture, description.window, smallest)

    def handling_of(self, own_textures: Tensor, prints: Tensor) -> Handling:
        """The fingerprint has the finest colour, which even a mild JPEG wipes out."""
        return HANDLINGS[int(self.router(torch.cat([own_textures[: sum(PARTS)], prints[0]])).argmax())]

    def signals(self, index: int, window: Tensor) -> Tensor:
        described = self.description.autoencoders[index]
        block = (self.grids[index].block if self.description.knows_handling else centre)(window, described.side)
        return measure_signals(self.autoencoders[index], block[None], described.signals)[0]

    def examine(
        self, window: Tensor, own_textures: Tensor, prints: Tensor, *, every_offset: bool, cells: bool = True
    ) -> Examination:
        """`prints` is the fingerprint at the first offset. Without `cells`, their matches are left at zero."""
        logits, features, early = self.classifier.examine(window, self.description.crop)
        if self.description.knows_handling:
            features = torch.cat([features, own_textures[-PARTS[-1] :]])
            prints = fingerprints(window, every_offset=True) if every_offset else prints
        embedding = self.embedder(window) if self.embedder else torch.empty(0)
        matches = self.phases.match(window) if self.phases and cells else torch.zeros(len(self.description.classes))
        return Examination(logits, features, torch.cat([own_textures, early]), embedding, matches, prints)

    def judge(self, name: str, picture: Tensor) -> PictureVerdict:
        """A picture that passes a gate is spared every later stage."""
        if self.description.knows_handling and 2 * min(picture.shape[1:]) < self.description.window:
            return PictureVerdict(name=name, label=OUTLIER, score=0.0, stage="small")
        window = self.window_of(picture)
        own_textures, prints = textures(window), fingerprints(window, every_offset=False)
        handling = self.handling_of(own_textures, prints)
        if handling == "degraded":
            return PictureVerdict(name=name, label=OUTLIER, score=0.0, stage=handling)
        branch = self.branches[handling]
        signals = torch.zeros(1, len(branch.owners), SIGNAL_COUNT)
        for index in filter(branch.rules.heeds, range(len(branch.owners))):
            signals[0, index] = self.signals(index, window)
            if branch.rules.passes_gate(index, signals[:, index]):
                return branch.rules.gated_verdict(name, index)
        cells = bool(branch.rules.match_weights.any())
        examined = self.examine(window, own_textures, prints, every_offset=handling == "lossless", cells=cells)
        (verdict,) = branch.rules.decide([name], branch.evidence([examined], signals))
        return with_reason(verdict, handling)

    @property
    def _parts(self) -> nn.ModuleDict:
        parts = {"classifier": self.classifier, "router": self.router, "grids": nn.ModuleList(self.grids)}
        parts |= {"embedder": self.embedder} if self.embedder else {}
        parts |= {"phases": self.phases} if self.phases else {}
        return nn.ModuleDict(parts | {str(handling): branch for handling, branch in self.branches.items()})


def _from_format_1(stored: dict[str, Tensor], wanted: dict[str, Tensor]) -> dict[str, Tensor]:
    """It is the lossless branch alone. With zeros for the rest, every picture goes there and the probe has no say."""
    added = ("router.", "grids.", "lossless.probe.")
    tensors = {name if name.startswith("classifier.") else f"lossless.{name}": each for name, each in stored.items()}
    if (trust := tensors.get("lossless.rules.trust")) is not None:
        tensors["lossless.rules.trust"] = torch.cat([trust.flatten(), torch.zeros(1)])
    kept = {name: tensor for name, tensor in tensors.items() if name in wanted}
    return kept | {name: torch.zeros(tensor.shape) for name, tensor in wanted.items() if name.startswith(added)}


def _idle_rules(wanted: dict[str, Tensor]) -> dict[str, Tensor]:
    """The rules that an older model lacks, set so that they change no verdict."""
    return {
        name: torch.full(tensor.shape, value)
        for name, tensor in wanted.items()
        if (value := IDLE_VALUES.get(name.partition(".rules.")[2])) is not None
    }


def predict(
    model: Path, examples: Sequence[PictureFile], *, supervisor: Supervisor = UNSUPERVISED
) -> Iterator[PictureVerdict]:
    """One verdict for each example, in order, holding one picture at a time."""
    cascade = Cascade.load(model)
    if not cascade.description.knows_handling:
        supervisor.log("warning: a model this old misjudges compressed or cropped pictures; train it again")
    for done, example in enumerate(examples):
        supervisor.progress(done / len(examples))
        try:
            yield cascade.judge(example.name, torch.tensor(example.decode()))
        except BadImages as error:
            yield PictureVerdict(name=example.name, problem=str(error))
    supervisor.progress(1)
