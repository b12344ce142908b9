"""Frozen 3 x 3 convolutions in a quarter of the multiplications (Lavin and Gray, 2016).

On a CPU, PyTorch multiplies them out in full. The results agree to about five digits.
"""

from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

Network = TypeVar("Network", bound=nn.Module)

_TILE, _SPAN = 4, 6  # a tile of outputs, and the inputs that it needs
_FEWEST_CHANNELS = 128  # below this, the transforms cost more than they save
_FEWEST_PIXELS = 200  # and below this, reading four times as many weights does
_TILES_AT_ONCE = 256

_SPREAD = torch.tensor(
    [
        [4.0, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL = torch.tensor([[6.0, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_GATHER = torch.tensor([[1.0, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])


def with_winograd(network: Network) -> Network:
    """Changes a frozen network in place. Its state dict stays as it was."""
    for name, module in list(network.named_modules()):
        if type(module) is nn.Conv2d and _gains(module):
            network.set_submodule(name, _WinogradConv(module))
    return network


def _gains(conv: nn.Conv2d) -> bool:
    plain = (conv.kernel_size, conv.stride, conv.padding, conv.dilation) == ((3, 3), (1, 1), (1, 1), (1, 1))
    wide = min(conv.in_channels, conv.out_channels) >= _FEWEST_CHANNELS
    return plain and wide and conv.groups == 1 and conv.padding_mode == "zeros"


class _WinogradConv(nn.Module):
    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.weight, self.bias = conv.weight, conv.bias

    @cached_property
    def forward_kernels(self) -> Tensor:
        return _transformed(self.weight)

    @cached_property
    def backward_kernels(self) -> Tensor:
        return _transformed(self.weight.flip(2, 3).transpose(0, 1))

    def forward(self, features: Tensor) -> Tensor:
        in_float32 = features.is_cpu and features.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if in_float32 and features[:, 0].numel() >= _FEWEST_PIXELS:
            return _Convolution.apply(features, self)
        return functional.conv2d(features, self.weight, self.bias, padding=1)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor, conv: _WinogradConv) -> Tensor:
        context.conv = conv
        return _convolve(features, conv.forward_kernels, conv.bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return _convolve(gradients[0], context.conv.backward_kernels, None), None


def _transformed(weight: Tensor) -> Tensor:
    """36 x inputs x outputs."""
    return (torch.kron(_KERNEL, _KERNEL) @ weight.detach().permute(2, 3, 1, 0).reshape(9, -1)).unflatten(
        1, (weight.shape[1], weight.shape[0])
    )


def _convolve(features: Tensor, kernels: Tensor, bias: Tensor | None) -> Tensor:
    """The result is channels-last. Tiles go through a band at a time, so that they stay in the cache."""
    count, channels, height, width = features.shape
    rows, columns = -(-height // _TILE), -(-width // _TILE)
    margins = 0, 0, 1, _TILE * columns + 1 - width, 1, _TILE * rows + 1 - height
    padded = functional.pad(features.movedim(1, -1), margins)
    tiles = padded.unfold(1, _SPAN, _TILE).unfold(2, _SPAN, _TILE).permute(4, 5, 0, 1, 2, 3)
    result = features.new_empty(count, rows, _TILE, columns, _TILE, kernels.shape[2])
    band = max(1, _TILES_AT_ONCE // (count * columns))
    for top in range(0, rows, band):
        part = tiles[:, :, :, top : top + band]
        spread = _SPREAD @ (_SPREAD @ part.reshape(_SPAN, -1)).view(_SPAN, _SPAN, -1)
        products = spread.view(_SPAN**2, -1, channels) @ kernels
        if bias is not None:
            products[_SPAN + 1] += bias  # every output of a tile takes this product once
        gathered = _GATHER @ (_GATHER @ products.view(_SPAN, -1)).view(_TILE, _SPAN, -1)
        result[:, top : top + band] = gathered.view(_TILE, _TILE, *part.shape[2:5], -1).permute(2, 3, 0, 4, 1, 5)
    whole = result.view(count, rows * _TILE, columns * _TILE, -1).movedim(-1, 1)
    # A copy, since autograd forbids changing a view in place, as a ReLU after it would.
    return whole[:, :, :height, :width].clone(memory_format=torch.channels_last)
