"""A small network that tells where in a decoder's cell each pixel lies.

A decoder draws a picture cell by cell, so its detail differs a little from one place in a cell to the next. The network
learns that from crops of one class at a time, and its label is the crop's offset. Subjects and styles say nothing about
an offset, so unlike a classifier it cannot learn them. It sees brightness alone.
"""

import torch
from torch import Tensor, nn

from redloop_models.devices import mixed_precision
from redloop_models.forensics.attribution.grids import UNCROPPED_BONUS
from redloop_models.forensics.attribution.textures import detail_of, evened
from redloop_models.forensics.planes import compressed, local_mean, luma_chroma

PERIOD = 8  # a cell of 16 px repeats its last three upsamplings at this period too
_BORDER = 4  # pixels that the padding spoils
_INPUTS, _WIDTH = 4, 16
_CLIPPED, _MOST_CLIPPED = 2, 0.25  # levels from either end, and the share of a cell
_GAIN = 0.004  # so that the patterns can learn at the rate of the layers


class PhaseNetwork(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            [nn.Conv2d(_INPUTS, 2 * _WIDTH, 3, padding=1), nn.Conv2d(_WIDTH, 2 * _WIDTH, 3, padding=2, dilation=2)]
        )
        self.patterns = nn.Parameter(torch.zeros(classes, _INPUTS + len(self.layers) * _WIDTH, PERIOD, PERIOD))

    def forward(self, crops: Tensor) -> Tensor:
        """Crops x classes x offsets: the log-odds that a class's cells start there, with a mean of 0 over offsets."""
        luma = luma_chroma(crops)[:, 0]
        detail = detail_of(luma)
        forms = [evened(detail), compressed(detail) / 2, evened(detail_of(detail)), evened(luma - local_mean(luma, 7))]
        planes = [torch.stack(forms, dim=3).movedim(3, 1)]
        with mixed_precision(crops.device):
            for layer in self.layers:
                # A trace lies in how neighbours vary together, which takes products to see.
                both = layer(planes[-1])
                planes.append(both[:, :_WIDTH] * both.sigmoid()[:, _WIDTH:])  # a sigmoid of a slice is slower
        counted = _unclipped(crops)
        sums = [(_in_cells(each) * counted.to(each.dtype)).sum(1).float().sum(2) for each in planes]
        cells = torch.fft.rfft2(torch.cat(sums, dim=3).movedim(3, 1))
        matches = torch.einsum("npyx,cpyx->ncyx", cells, torch.fft.rfft2(self.patterns).conj())
        log_odds = _GAIN * torch.fft.irfft2(matches, (PERIOD, PERIOD)).flatten(2)
        return log_odds - log_odds.mean(2, keepdim=True)

    @torch.no_grad()
    def match(self, window: Tensor) -> Tensor:
        """For each class: how well its cells fit at the best offset. What chance gives does not depend on the size."""
        log_odds = self(window[None].to(self.patterns.device))[0].cpu()
        log_odds[:, 0] += UNCROPPED_BONUS * log_odds.std(1)
        return log_odds.amax(1) / _unclipped(window[None]).sum().clamp(min=1).sqrt()


def _in_cells(planes: Tensor) -> Tensor:
    """Crops x rows x PERIOD x columns x PERIOD x planes."""
    rows, columns = ((length - 2 * _BORDER) // PERIOD for length in planes.shape[2:])
    inner = planes.movedim(1, 3)[:, _BORDER : _BORDER + rows * PERIOD, _BORDER : _BORDER + columns * PERIOD]
    return inner.unflatten(2, (columns, PERIOD)).unflatten(1, (rows, PERIOD))


def _unclipped(crops: Tensor) -> Tensor:
    """Which cells count. Where a colour is clipped, a watermark in the colour shows in the brightness too."""
    clipped = (crops.amin(1, keepdim=True) < _CLIPPED) | (crops.amax(1, keepdim=True) > 255 - _CLIPPED)
    return _in_cells(clipped.float()).mean((2, 4), keepdim=True) < _MOST_CLIPPED
