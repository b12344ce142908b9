"""How well an autoencoder explains a picture. Each signal is a logarithm, and is low for its own pictures."""

from typing import Literal

import torch
from torch import Tensor

from redloop_models.devices import mixed_precision
from redloop_models.forensics.attribution.autoencoders import Autoencoder, Kind
from redloop_models.forensics.attribution.textures import detail_of, evened

Signal = Literal["reconstruction error", "error ratio", "latent distance", "detail error", "texture error"]
Signals = tuple[Signal, Signal, Signal]
SIGNAL_COUNT = 3
TWO_TRIPS: Signals = ("reconstruction error", "error ratio", "latent distance")
# A continuous latent has no codes to snap to, and a second round trip would double the cost.
ONE_TRIP: Signals = ("reconstruction error", "detail error", "texture error")

_ROUNDING_ERROR = 1 / 12 / 255**2  # of an 8-bit pixel; no smaller error means anything
# Stable Diffusion's loses as much of a smaller block of its own pictures as of a photo.
_CPU_SIDES = {"sd": 128, "rar": 64, "taming": 64}
_BORDER = 4  # pixels that the network's padding spoils


def signal_side(kind: Kind, window: int, device: torch.device) -> int:
    """A CPU takes seconds for a whole window, so it looks at a part. VAR's tokens span the picture, though."""
    return min(window, _CPU_SIDES.get(kind, window)) if device.type == "cpu" else window


@torch.no_grad()
def reconstruct(autoencoder: Autoencoder, blocks: Tensor) -> Tensor:
    """Squares of uint8, as the generator would have saved them."""
    return (_round_trip(autoencoder, _pixels(autoencoder, blocks))[0] * 255).round().byte().cpu()


@torch.no_grad()
def measure_signals(autoencoder: Autoencoder, blocks: Tensor, names: Signals) -> Tensor:
    """N x 3, from uint8 squares."""
    pixels = _pixels(autoencoder, blocks)
    first, latent, snapped = _round_trip(autoencoder, pixels)
    error = _log_distance(pixels, first)
    # A plain picture is easy for every autoencoder. Dividing by a second error, or by its own detail, takes that out.
    if names == TWO_TRIPS:
        second, latent_of_first, _ = _round_trip(autoencoder, first)
        # A continuous latent has no quantised form, so its drift over a round trip takes that place.
        distance = _log_distance(latent, snapped if autoencoder.layout.codes else latent_of_first)
        others = [error - _log_distance(first, second), distance]
    else:
        given, made = (detail_of(255 * each.mean(1)) for each in (pixels, first))
        others = [_share_lost(given, made), _share_lost(evened(given), evened(made))]
    signals = torch.stack([error, *others], dim=1).cpu()
    if not signals.isfinite().all():
        raise ValueError(f"the {autoencoder.layout.kind} autoencoder overflows; check its checkpoint")
    return signals


def _pixels(autoencoder: Autoencoder, blocks: Tensor) -> Tensor:
    device = next(autoencoder.parameters()).device
    return blocks.to(device).contiguous(memory_format=torch.channels_last) / 255


def _round_trip(autoencoder: Autoencoder, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    with mixed_precision(pixels.device):
        latent = autoencoder.encode(pixels)
        snapped = autoencoder.snap(latent)
        return (autoencoder.decode(snapped).clamp(0, 1) * 255).round() / 255, latent, snapped


def _log_distance(one: Tensor, other: Tensor) -> Tensor:
    return ((one - other).square().mean((1, 2, 3)) + _ROUNDING_ERROR).log()


def _share_lost(given: Tensor, made: Tensor) -> Tensor:
    """A block without detail counts as having lost it all, since it shows nothing."""
    lost, own = (each[:, _BORDER:-_BORDER, _BORDER:-_BORDER].square().mean((1, 2)) for each in (given - made, given))
    return ((lost + 0.1) / (own + 0.1)).log()
