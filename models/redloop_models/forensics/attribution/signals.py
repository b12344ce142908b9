"""How well an autoencoder explains a picture. Each signal is a logarithm, and is low for its own pictures."""

import torch
from torch import Tensor

from redloop_models.devices import mixed_precision
from redloop_models.forensics.attribution.autoencoders import Autoencoder, Kind
from redloop_models.forensics.attribution.windows import centre

SIGNALS = ("reconstruction error", "error ratio", "latent distance")

_ROUNDING_ERROR = 1 / 12 / 255**2  # of an 8-bit pixel; no smaller error means anything
_CPU_SIDE = 64


def signal_side(kind: Kind, window: int, device: torch.device) -> int:
    """A CPU takes seconds for a whole window, so it looks at the middle. VAR's tokens span the picture, though."""
    return min(window, _CPU_SIDE) if device.type == "cpu" and kind != "var" else window


@torch.no_grad()
def reconstruct(autoencoder: Autoencoder, windows: Tensor, side: int) -> Tensor:
    """The middles of uint8 windows, as the generator would have saved them."""
    pixels = _pixels(autoencoder, windows, side)
    return (_round_trip(autoencoder, pixels)[0] * 255).round().byte().cpu()


@torch.no_grad()
def measure_signals(autoencoder: Autoencoder, windows: Tensor, side: int) -> Tensor:
    """N x 3, in the order of SIGNALS."""
    pixels = _pixels(autoencoder, windows, side)
    first, latent, snapped = _round_trip(autoencoder, pixels)
    second, latent_of_first, _ = _round_trip(autoencoder, first)
    # A plain picture is easy for every autoencoder. Dividing by the second error takes that out.
    error, second_error = _log_distance(pixels, first), _log_distance(first, second)
    # A continuous latent has no quantised form, so its drift over a round trip takes that place.
    distance = _log_distance(latent, snapped if autoencoder.layout.codes else latent_of_first)
    signals = torch.stack([error, error - second_error, distance], dim=1).cpu()
    if not signals.isfinite().all():
        raise ValueError(f"the {autoencoder.layout.kind} autoencoder overflows; check its checkpoint")
    return signals


def _pixels(autoencoder: Autoencoder, windows: Tensor, side: int) -> Tensor:
    device = next(autoencoder.parameters()).device
    return centre(windows, side).to(device).contiguous(memory_format=torch.channels_last) / 255


def _round_trip(autoencoder: Autoencoder, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    with mixed_precision(pixels.device):
        latent = autoencoder.encode(pixels)
        snapped = autoencoder.snap(latent)
        return (autoencoder.decode(snapped).clamp(0, 1) * 255).round() / 255, latent, snapped


def _log_distance(one: Tensor, other: Tensor) -> Tensor:
    return ((one - other).square().mean((1, 2, 3)) + _ROUNDING_ERROR).log()
