"""What weighs the evidence on the pictures of one handling."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from redloop_models.forensics.attribution import textures
from redloop_models.forensics.attribution.classifier import Classifier
from redloop_models.forensics.attribution.distances import FeatureDistances
from redloop_models.forensics.attribution.embeddings import EMBEDDING_PARTS
from redloop_models.forensics.attribution.fingerprints import FingerprintDistances
from redloop_models.forensics.attribution.probes import LinearProbe
from redloop_models.forensics.attribution.rules import ClassEvidence, Rules


@dataclass(frozen=True)
class Examination:
    """Of one picture."""

    logits: Tensor
    features: Tensor  # the classifier's, with the strengths of what repeats every 8 px after them
    textures: Tensor  # with the classifier's early features after them
    embedding: Tensor  # empty if the model has no embedder
    matches: Tensor  # of each known class's cells; zeros if the model has no phase network
    prints: Tensor  # a fingerprint for each offset of the grid that was tried

    def at_first_offset(self) -> Self:
        return replace(self, prints=self.prints[:1])


class Branch(nn.Module):
    def __init__(
        self,
        classes: Sequence[str],
        owners: Sequence[str],
        classifier: Classifier,
        features: int,
        *,
        embeds: bool,
        doubt: float,
    ) -> None:
        """`classes` are the known ones, and `owners` names the class of each autoencoder that it listens to."""
        super().__init__()
        self.owners = list(owners)
        self.probe = LinearProbe(sum(textures.PARTS + classifier.early_counts), len(classes) + 1)
        self.embedding_probe = LinearProbe(sum(EMBEDDING_PARTS), len(classes) + 1) if embeds else None
        self.by_features = FeatureDistances(len(classes), features)
        self.by_fingerprint = FingerprintDistances(len(classes))
        self.rules = Rules(classes, owners, classifiers=3 if embeds else 2, doubt=doubt)

    def evidence(self, examined: Sequence[Examination], signals: Tensor) -> ClassEvidence:
        logits = [torch.stack(self._logits(each)) for each in examined]
        by_features = self.by_features(torch.stack([each.features for each in examined]))
        by_fingerprint = torch.stack([self.by_fingerprint(each.prints).amin(0) for each in examined])
        distances = torch.stack([by_features, by_fingerprint], dim=1)
        matches = torch.stack([each.matches for each in examined])
        return ClassEvidence(signals[:, : len(self.owners)], torch.stack(logits), distances, matches)

    def _logits(self, examined: Examination) -> list[Tensor]:
        by_embedding = [self.embedding_probe(examined.embedding)] if self.embedding_probe else []
        return [examined.logits, self.probe(examined.textures), *by_embedding]
