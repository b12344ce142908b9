"""What is left of a picture without its content: about white noise if it is clean, whatever it shows."""

import torch
from torch import Tensor
from torch.nn import functional

from redloop_models.forensics.planes import local_mean, luma_chroma

_ROUNDING_VARIANCE = 0.3  # about what 8-bit rounding alone leaves in a second difference


def whitened_noise(pixels: Tensor) -> Tensor:
    """3 x H x W RGB, in 0 to 255, as three planes of noise with a flat spectrum."""
    planes = luma_chroma(pixels)
    # Each direction is weighed alone, so that an edge hides only the noise that runs across it.
    down = functional.pad(planes.diff(n=2, dim=1), (0, 0, 1, 1))
    across = functional.pad(planes.diff(n=2, dim=2), (1, 1))
    spectrum = torch.fft.rfft2(_equalised(down) + _equalised(across), norm="ortho")
    power = local_mean(spectrum.real.square() + spectrum.imag.square(), 7)
    floor = 1e-3 * power.mean((1, 2), keepdim=True) + 1e-6
    return torch.fft.irfft2(spectrum / (power + floor).sqrt(), planes.shape[1:], norm="ortho")


def _equalised(detail: Tensor) -> Tensor:
    """Take from each colour plane what brightness predicts nearby, and let flat regions count as much as busy ones."""
    luma, chroma = detail[:1], detail[1:]
    energy = local_mean(detail.square(), 5) + _ROUNDING_VARIANCE
    shared = local_mean(luma * chroma, 5)
    slope = shared / energy[:1]
    unexplained = (energy[1:] - slope * shared).clamp(min=_ROUNDING_VARIANCE)
    return torch.cat([luma / energy[:1].sqrt(), (chroma - slope * luma) / unexplained.sqrt()])
