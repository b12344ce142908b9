"""How far a picture's features lie from each class (Mahalanobis distance, as in Lee et al., 2018)."""

import torch
from torch import Tensor, nn

_SHRINKAGE = 0.1  # there are often fewer pictures than features


class FeatureDistances(nn.Module):
    centres: Tensor
    whitening: Tensor

    def __init__(self, classes: int, features: int) -> None:
        super().__init__()
        self.register_buffer("centres", torch.zeros(classes, features))
        self.register_buffer("whitening", torch.zeros(features, features))

    def fit(self, features: Tensor, targets: Tensor) -> None:
        self.centres = torch.stack([features[targets == target].mean(0) for target in range(len(self.centres))])
        offsets = (features - self.centres[targets]).double()
        deviation = offsets.square().mean(0).sqrt().clamp(min=1e-6)
        variances, axes = torch.linalg.eigh((offsets / deviation).T.cov(correction=0))
        self.whitening = (axes / deviation[:, None] / (variances.clamp(min=0) + _SHRINKAGE).sqrt()).float()

    def forward(self, features: Tensor) -> Tensor:
        """N x classes, as logarithms."""
        return torch.cdist(features @ self.whitening, self.centres @ self.whitening).clamp(min=1e-6).log()
