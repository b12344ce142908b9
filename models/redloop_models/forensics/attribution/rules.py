"""From the evidence on a picture to its verdict. Calibration sets every number here."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from redloop_models.forensics.attribution.signals import SIGNAL_COUNT
from redloop_models.forensics.interface import OUTLIER, PictureVerdict

NO_GATE = -1e9
DOUBT = 1.0  # the log-odds that a class loses for each deviation of strangeness beyond the ordinary
_ORDINARY_STRANGENESS = 1.0
IDLE_VALUES = {"chance_match": 0.0, "match_weights": 0.0, "min_margins": -1e9}  # with which these change no verdict


@dataclass(frozen=True)
class ClassEvidence:
    signals: Tensor  # pictures x autoencoders x signals
    logits: Tensor  # pictures x (the ConvNeXt, then each probe) x (known classes, then the outlier)
    distances: Tensor  # pictures x (by features, by fingerprint) x known classes
    matches: Tensor  # pictures x known classes: how well the class's cells fit

    def __getitem__(self, rows: Tensor) -> "ClassEvidence":
        return ClassEvidence(self.signals[rows], self.logits[rows], self.distances[rows], self.matches[rows])


class Rules(nn.Module):
    gates: Tensor  # a signal below its gate settles the class
    trust: Tensor  # the weights of each classifier's logits
    signal_weights: Tensor
    bias: Tensor
    chance_match: Tensor  # how well a class's cells fit other pictures
    match_weights: Tensor  # of what a fit has beyond that
    usual: Tensor  # of each measure, among the pictures of the class that it belongs to
    spread: Tensor
    min_confidence: Tensor
    max_strangeness: Tensor
    min_margins: Tensor  # by which a class's logit must lead each rival's

    def __init__(
        self, classes: Sequence[str], owners: Sequence[str], *, classifiers: int, doubt: float = DOUBT
    ) -> None:
        """`classes` are the known ones, and `owners` names each autoencoder's class."""
        super().__init__()
        self.classes, self.doubt = list(classes), doubt
        self.owners = [self.classes.index(owner) for owner in owners]
        # The measures are the two distances from each class, and then every signal.
        self.measure_owners = [*range(len(classes))] * 2 + [owner for owner in self.owners for _ in range(SIGNAL_COUNT)]
        shapes = {
            "gates": (len(owners), SIGNAL_COUNT),
            "trust": (classifiers,),
            "signal_weights": (len(owners) * SIGNAL_COUNT, len(classes) + 1),
            "bias": (len(classes) + 1,),
            "chance_match": (len(classes),),
            "match_weights": (len(classes),),
            "usual": (len(self.measure_owners),),
            "spread": (len(self.measure_owners),),
            "min_confidence": (len(classes),),
            "max_strangeness": (len(classes),),
            "min_margins": (len(classes), len(classes) + 1),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))

    def heeds(self, autoencoder: int) -> bool:
        """If not, its signals are to be left at zero."""
        weights = self.signal_weights.unflatten(0, (-1, SIGNAL_COUNT))[autoencoder]
        return bool(weights.any() or (self.gates[autoencoder] > NO_GATE).any())

    def passes_gate(self, autoencoder: int, signals: Tensor) -> Tensor:
        return (signals < self.gates[autoencoder]).any(1)

    def gated_verdict(self, name: str, autoencoder: int) -> PictureVerdict:
        return PictureVerdict(name=name, label=self.classes[self.owners[autoencoder]], score=1.0, stage="autoencoder")

    def first_gate(self, signals: Tensor) -> Tensor:
        """The first autoencoder whose gate each picture passes, or -1."""
        first = torch.full((len(signals),), -1)
        for autoencoder in reversed(range(len(self.owners))):
            first[self.passes_gate(autoencoder, signals[:, autoencoder])] = autoencoder
        return first

    def logits(self, evidence: ClassEvidence) -> Tensor:
        """Of the classifiers and the signals together."""
        return self.trust @ evidence.logits + evidence.signals.flatten(1) @ self.signal_weights + self.bias

    def credit(self, evidence: ClassEvidence) -> Tensor:
        """What the cells add to the logits. Their absence counts for no class, since much can wipe them out."""
        return nn.functional.pad(self.match_weights * (evidence.matches - self.chance_match).clamp(min=0), (0, 1))

    def strangeness(self, evidence: ClassEvidence) -> Tensor:
        """Pictures x known classes: by how many deviations the class's worst measure is above its usual value."""
        deviations = (measures_of(evidence) - self.usual) / self.spread
        owners = torch.tensor(self.measure_owners)
        return torch.stack([deviations[:, owners == index].amax(1) for index in range(len(self.classes))], dim=1)

    def confidence(self, probabilities: Tensor, strangeness: Tensor) -> Tensor:
        """Pictures x known classes. A classifier extrapolates on a picture unlike its own, so there it counts less."""
        return (probabilities[:, :-1].logit(1e-7) - self._lost(strangeness)).sigmoid()

    def decide(self, names: Sequence[str], evidence: ClassEvidence) -> list[PictureVerdict]:
        gates = self.first_gate(evidence.signals).tolist()
        rows = zip(names, gates, self.logits(evidence) + self.credit(evidence), self.strangeness(evidence), strict=True)
        return [
            self.gated_verdict(name, gate) if gate >= 0 else self._weigh(name, logits, strangeness)
            for name, gate, logits, strangeness in rows
        ]

    def _lost(self, strangeness: Tensor) -> Tensor:
        return self.doubt * (strangeness - _ORDINARY_STRANGENESS).clamp(min=0)

    def _weigh(self, name: str, logits: Tensor, strangeness: Tensor) -> PictureVerdict:
        best, probabilities = int(logits[:-1].argmax()), logits.softmax(0)
        confidence = self.confidence(probabilities[None], strangeness[None])[0, best]
        room = self.max_strangeness[best] - strangeness[best]
        spare_lead = (logits[best] - logits - self.min_margins[best]).min()
        if probabilities[best] < self.min_confidence[best] or spare_lead < 0:
            label, stage = OUTLIER, "confidence"
        elif room < 0 or confidence < self.min_confidence[best] or spare_lead < self._lost(strangeness[best]):
            label, stage = OUTLIER, "distance"
        else:
            label, stage = self.classes[best], "classifier"
        return PictureVerdict(name=name, label=label, score=float(confidence * (2 * room).sigmoid()), stage=stage)


def measures_of(evidence: ClassEvidence) -> Tensor:
    return torch.cat([evidence.distances.flatten(1), evidence.signals.flatten(1)], dim=1)
