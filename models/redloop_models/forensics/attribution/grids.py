"""Where a decoder's grid lies in a picture that may have been cropped.

An autoencoder reconstructs its own pictures best on their own grid. Running it at each offset would take 64 or 256
times as long, so the offsets are searched with the faint pattern that its decoder repeats in every cell.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from redloop_models.forensics.attribution.textures import PRODUCTS, detail_of, folded
from redloop_models.forensics.attribution.windows import centre
from redloop_models.forensics.planes import luma_chroma

UNCROPPED_BONUS = 1.5  # in deviations of chance, since most pictures start on their grid


class GridFinder(nn.Module):
    pattern: Tensor  # whitened, so that a match is in deviations of chance

    def __init__(self, period: int) -> None:
        super().__init__()
        self.period = period
        self.register_buffer("pattern", torch.zeros(PRODUCTS, period, period))

    def fit(self, windows: list[Tensor]) -> None:
        """From windows of its class, as the generator saved them."""
        spectra = torch.fft.fft2(torch.stack([folded(window, self.period) for window in windows]), norm="ortho")
        spectra[..., 0, 0] = 0
        mean, variance = spectra.mean(0), spectra.var(0) + 1e-8
        strength = (mean.abs().square() / variance).sum().sqrt().clamp(min=1e-6)
        self.pattern = torch.fft.ifft2(mean / variance / strength, norm="ortho").real

    def offset(self, window: Tensor) -> tuple[int, int]:
        """The top and left of the first whole cell."""
        spectrum = torch.fft.fft2(folded(window, self.period)) * torch.fft.fft2(self.pattern).conj()
        matches = torch.fft.ifft2(spectrum.sum(0)).real.flatten()
        matches[0] += UNCROPPED_BONUS
        return divmod(int(matches.argmax()), self.period)

    def block(self, window: Tensor, side: int) -> Tensor:
        """The square on the grid that has the most detail. Every autoencoder reconstructs a flat one."""
        top, left = self.offset(window)
        window = window[:, top:, left:]
        if min(window.shape[1:]) < side:
            return centre(window, side)
        detail = detail_of(luma_chroma(window)[:1]).abs().add(0.5).log()
        busy = functional.avg_pool2d(functional.avg_pool2d(detail, self.period), side // self.period, 1)[0]
        top, left = (self.period * cell for cell in divmod(int(busy.argmax()), busy.shape[1]))
        return window[:, top : top + side, left : left + side]
