"""Sort marked pictures into schemes that nobody has labelled, by which of them resemble each other."""

import torch
from torch import Tensor

MOST_GROUPS = 24
_SMALLEST_GROUP = 3
_DEVIATIONS_TO_JOIN = 3.0
_REFINEMENTS = 10


def find_groups(products: Tensor, marked: Tensor, scenes: Tensor) -> Tensor:
    """Groups x pictures, from the pictures' dot products: weights that give a group's mean less the clean mean.

    The last group takes whatever fits nowhere.
    """
    # Two copies of one scene match whatever their marks, so such pairs count for nothing.
    products = products.masked_fill(scenes == scenes[:, None], torch.nan)
    # Take out what any two pictures share. Centring the vectors instead would give them all the clean mean's noise.
    usual = products[~marked].nanmean(0)
    similarity = (products - usual - usual[:, None] + usual[~marked].mean()).nan_to_num(0)
    left = marked
    groups: list[Tensor] = []
    while left.sum() >= _SMALLEST_GROUP and len(groups) < MOST_GROUPS - 1:
        members = left.masked_scatter(left, _tightest_group(similarity[left][:, left], similarity[~marked][:, left]))
        if members.sum() < _SMALLEST_GROUP:
            break
        groups.append(members)
        left = left & ~members  # a faint scheme shows only once the loud ones are gone
    weights = torch.stack([*groups, left] if left.any() else groups).float()
    return weights / weights.sum(1, keepdim=True) - ~marked / (~marked).sum()


def _tightest_group(similarity: Tensor, chance: Tensor) -> Tensor:
    """Start from the leading eigenvector, then keep the rows that match the others far better than clean rows do."""
    leading = torch.linalg.eigh(similarity).eigenvectors[:, -1]
    members = leading / leading[leading.abs().argmax()] > 0.5
    for _ in range(_REFINEMENTS):
        matches = similarity[:, members].sum(1)
        noise = chance[:, members].sum(1).std()
        # Without the second bound, a loud scheme would swallow any other that faintly resembles it.
        members = (matches > _DEVIATIONS_TO_JOIN * noise) & (matches > matches[members].median() / 3)
        if not members.any():
            break
    return members
