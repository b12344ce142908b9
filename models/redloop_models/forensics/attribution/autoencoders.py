"""The autoencoders of four generators. All descend from the VQGAN of Esser et al. (2021), so one network serves."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

Kind = Literal["var", "rar", "taming", "sd"]

_VAR_SCALES = (1, 2, 3, 4, 5, 6, 8, 10, 13, 16)
_VAR_REFINERS = 4
_DISTANCES_AT_ONCE = 2**20


@dataclass(frozen=True, kw_only=True)
class Layout:
    kind: Kind
    widths: tuple[int, ...]  # channels at each resolution, finest first
    blocks: int  # at each resolution of the encoder
    latent: int  # channels
    codes: int  # 0 when the latent is continuous

    @property
    def is_maskgit(self) -> bool:
        """RAR's tokenizer has no attention, pools by averaging, and leaves out most biases."""
        return self.kind == "rar"

    @property
    def period(self) -> int:
        """Pixels a position of the latent."""
        return int(2 ** (len(self.widths) - 1))

    def attends_at(self, level: int) -> bool:
        return self.kind in ("var", "taming") and level == len(self.widths) - 1


def _convolution(inputs: int, outputs: int, size: int = 3, *, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=bias)


def _norm(channels: int) -> nn.Module:
    """Every published width divides into 32 groups. Narrower networks, small enough to train on a CPU, do without."""
    return nn.Identity() if channels % 32 else nn.GroupNorm(32, channels, eps=1e-6)


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, layout: Layout) -> None:
        super().__init__()
        bias = not layout.is_maskgit
        self.norm1, self.conv1 = _norm(inputs), _convolution(inputs, outputs, bias=bias)
        self.norm2, self.conv2 = _norm(outputs), _convolution(outputs, outputs, bias=bias)
        # Where the width changes, MaskGIT's shortcut starts at the block's output. Its weights were trained so.
        self.shortcut_from_output = layout.is_maskgit and inputs != outputs
        source = outputs if self.shortcut_from_output else inputs
        self.nin_shortcut = nn.Identity() if inputs == outputs else _convolution(source, outputs, 1, bias=bias)

    def forward(self, features: Tensor) -> Tensor:
        change = self.conv1(functional.silu(self.norm1(features)))
        change = self.conv2(functional.silu(self.norm2(change)))
        return change + self.nin_shortcut(change if self.shortcut_from_output else features)


class _Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = _norm(width)
        self.qkv, self.proj_out = _convolution(width, 3 * width, 1), _convolution(width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        query, key, value = self.qkv(self.norm(features)).flatten(2).mT.unsqueeze(1).chunk(3, dim=-1)
        attended = functional.scaled_dot_product_attention(query, key, value)
        return features + self.proj_out(attended.mT.reshape(features.shape))


class _Downsample(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, width, 3, stride=2)

    def forward(self, features: Tensor) -> Tensor:
        return self.conv(functional.pad(features, (0, 1, 0, 1)))


class _Upsample(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = _convolution(width, width)

    def forward(self, features: Tensor) -> Tensor:
        return self.conv(functional.interpolate(features, scale_factor=2))


class _Level(nn.Module):
    """The blocks of one resolution, and the step to the next."""

    def __init__(self, layout: Layout, level: int, inputs: int, blocks: int, resample: nn.Module) -> None:
        super().__init__()
        width = layout.widths[level]
        self.block = nn.ModuleList(_Block(width if index else inputs, width, layout) for index in range(blocks))
        self.attn = nn.ModuleList(_Attention(width) if layout.attends_at(level) else nn.Identity() for _ in self.block)
        self.resample = resample

    def forward(self, features: Tensor) -> Tensor:
        for block, attention in zip(self.block, self.attn, strict=True):
            features = attention(block(features))
        return self.resample(features)


def _middle(layout: Layout) -> nn.Sequential:
    width, middle = layout.widths[-1], nn.Sequential()
    middle.add_module("block_1", _Block(width, width, layout))
    middle.add_module("attn_1", nn.Identity() if layout.is_maskgit else _Attention(width))
    middle.add_module("block_2", _Block(width, width, layout))
    return middle


class _Encoder(nn.Module):
    def __init__(self, layout: Layout, outputs: int) -> None:
        super().__init__()
        widths = layout.widths
        self.conv_in = _convolution(3, widths[0], bias=not layout.is_maskgit)
        steps = [nn.AvgPool2d(2) if layout.is_maskgit else _Downsample(width) for width in widths[:-1]]
        self.down = nn.Sequential()
        for level, step in enumerate([*steps, nn.Identity()]):
            self.down.append(_Level(layout, level, widths[max(level - 1, 0)], layout.blocks, step))
        self.mid = _middle(layout)
        self.norm_out = _norm(widths[-1])
        self.conv_out = _convolution(widths[-1], outputs, 1 if layout.is_maskgit else 3)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.conv_out(functional.silu(self.norm_out(self.mid(self.down(self.conv_in(pixels))))))


class _Decoder(nn.Module):
    def __init__(self, layout: Layout) -> None:
        super().__init__()
        widths, blocks = layout.widths, layout.blocks + (not layout.is_maskgit)
        self.conv_in = _convolution(layout.latent, widths[-1])
        self.mid = _middle(layout)
        self.up = nn.ModuleList()
        for level, inputs in enumerate([*widths[1:], widths[-1]]):
            self.up.append(_Level(layout, level, inputs, blocks, _Upsample(widths[level]) if level else nn.Identity()))
        self.norm_out = _norm(widths[0])
        self.conv_out = _convolution(widths[0], 3)

    def forward(self, latent: Tensor) -> Tensor:
        features = self.mid(self.conv_in(latent))
        for level in reversed(self.up):
            features = level(features)
        return self.conv_out(functional.silu(self.norm_out(features)))


class Codebook(nn.Module):
    """Replaces each position of a latent by its nearest code."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.embedding = nn.Embedding(layout.codes, layout.latent)

    def forward(self, latent: Tensor) -> Tensor:
        codes = self.embedding.weight.detach()
        positions, lengths = latent.detach().movedim(1, -1), codes.square().sum(1)
        parts = positions.flatten(0, 2).split(max(1, _DISTANCES_AT_ONCE // len(codes)))
        nearest = torch.cat([lengths.addmm(part, codes.T, alpha=-2).min(1).indices for part in parts])
        return self.embedding(nearest.view(positions.shape[:-1])).movedim(-1, 1)


class _ScaleCodebook(Codebook):
    """VAR (Tian et al., 2024) quantises what is left of the latent at ten scales, coarsest first."""

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self.refiners = nn.ModuleList(_convolution(layout.latent, layout.latent) for _ in range(_VAR_REFINERS))

    def forward(self, latent: Tensor) -> Tensor:
        # Scales 2 and 7 lie midway between two refiners, so float64 rounding decides, as it did in training.
        places = np.linspace(1 / 3 / _VAR_REFINERS, 1 - 1 / 3 / _VAR_REFINERS, _VAR_REFINERS)
        size, total = latent.shape[2:], torch.zeros_like(latent)
        for index, scale in enumerate(_VAR_SCALES):
            coarse = [max(1, round(length * scale / _VAR_SCALES[-1])) for length in size]
            codes = super().forward(functional.adaptive_avg_pool2d(latent - total, (coarse[0], coarse[1])))
            codes = functional.interpolate(codes, size, mode="bicubic")
            refiner = self.refiners[int(np.abs(places - index / (len(_VAR_SCALES) - 1)).argmin())]
            total = total + (codes + refiner(codes)) / 2
        return total


class Autoencoder(nn.Module):
    """Pixels are in [0, 1], whatever the kind."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout = layout
        encoded = layout.latent * (2 if layout.kind == "sd" else 1)  # a mean, then a log variance
        self.encoder, self.decoder = _Encoder(layout, encoded), _Decoder(layout)
        size = 3 if layout.kind == "var" else 1
        self.quant_conv, self.post_quant_conv = (
            nn.Identity() if layout.is_maskgit else _convolution(channels, channels, size)
            for channels in (encoded, layout.latent)
        )
        codebook = _ScaleCodebook if layout.kind == "var" else Codebook
        self.quantize = codebook(layout) if layout.codes else nn.Identity()

    def encode(self, pixels: Tensor) -> Tensor:
        encoded = self.encoder(pixels if self.layout.is_maskgit else 2 * pixels - 1)
        return self.quant_conv(encoded)[:, : self.layout.latent].float()

    def snap(self, latent: Tensor) -> Tensor:
        """The nearest latent that the generator could have made."""
        with torch.autocast(latent.device.type, enabled=False):  # bfloat16 picks wrong codes
            return self.quantize(latent)

    def decode(self, latent: Tensor) -> Tensor:
        """Not clamped."""
        pixels = self.decoder(self.post_quant_conv(latent)).float()
        return pixels if self.layout.is_maskgit else (pixels + 1) / 2
