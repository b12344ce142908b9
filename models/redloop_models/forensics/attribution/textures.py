"""Statistics of a picture's detail that do not depend on where it was cropped.

Colour is read at half and quarter size only. JPEG keeps no more of it, and a generator's own watermark, which is often
left out, tends to lie in the finest colour.
"""

import torch
from torch import Tensor
from torch.nn import functional

from redloop_models.forensics.attribution.fingerprints import log_covariance, patches_of
from redloop_models.forensics.planes import compressed, local_mean, luma_chroma

_LUMA_PATCH, _COLOUR_PATCH = 6, 4
_PERIOD = 8
_FLOOR = 1e-3
PRODUCTS = 4  # planes of `folded`
_COVARIANCES = [_LUMA_PATCH**2] * 4 + [3 * _COLOUR_PATCH**2] * 2
PARTS = [*(side * (side + 1) // 2 for side in _COVARIANCES), PRODUCTS * _PERIOD * (_PERIOD // 2 + 1)]  # their lengths


def textures(window: Tensor) -> Tensor:
    """Of 3 x H x W uint8: covariances of patches at three sizes, and the strength of what repeats every 8 px."""
    planes = luma_chroma(window)
    half = functional.avg_pool2d(planes, 2)
    full, half, quarter = (detail_of(each) for each in (planes[:1], half, functional.avg_pool2d(half, 2)))
    # A stride of 3 meets every phase of a grid of 2, 4, 8 or 16 px.
    patches = [
        *(patches_of(form(full), _LUMA_PATCH, 3) for form in (compressed, evened)),
        *(patches_of(form(half[:1]), _LUMA_PATCH, 1) for form in (compressed, evened)),
        *(patches_of(compressed(each), _COLOUR_PATCH, 1) for each in (half, quarter)),
    ]
    repeating = torch.fft.rfft2(folded(window, _PERIOD)).abs().add(0.02).log()
    return torch.cat([*(log_covariance(each, _FLOOR) for each in patches), repeating.flatten()])


def folded(window: Tensor, period: int) -> Tensor:
    """PRODUCTS x period x period: the mean of the brightness's detail, and of its products, at each place in a cell."""
    detail = evened(detail_of(luma_chroma(window)[:1]))[0]
    rows, columns = (length // period for length in detail.shape)
    products = torch.stack([detail, detail.abs(), detail * detail.roll(1, 0), detail * detail.roll(1, 1)])
    return products[:, : rows * period, : columns * period].reshape(-1, rows, period, columns, period).mean((1, 3))


def detail_of(planes: Tensor) -> Tensor:
    return planes - local_mean(planes, 3)


def evened(detail: Tensor) -> Tensor:
    """So that flat regions count as much as busy ones."""
    return detail / (local_mean(detail.square(), 5) + 0.1).sqrt()
