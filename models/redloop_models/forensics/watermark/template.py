"""Many schemes add much the same pattern to every picture, so marked pictures' noise correlates."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

SIDE = 128


def noise(picture: np.ndarray) -> Tensor:
    pixels = functional.interpolate(torch.tensor(picture)[None].float(), (SIDE, SIDE), mode="area")
    detail = pixels - functional.avg_pool2d(pixels, 3, 1, 1, count_include_pad=False)
    energy = functional.avg_pool2d(detail.square(), 5, 1, 2)
    return functional.normalize((detail / (energy + 0.1).sqrt()).flatten(), dim=0)


def match(noises: Tensor, marked: Tensor, clean: Tensor) -> Tensor:
    best = [(noises @ bank.T).topk(min(8, len(bank))).values.mean(1) for bank in (marked, clean)]
    return torch.sigmoid(10 * (best[0] - best[1]).double())
