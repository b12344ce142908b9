"""The architectures of native surrogates: residual networks (He et al., 2016) that keep small images' detail."""

from collections import OrderedDict

from torch import nn

# The width of each residual block. A block that widens also halves the resolution.
ARCHITECTURES = {
    "resnet8": (16, 32, 64),
    "resnet10": (32, 64, 128, 256),
    "resnet18": (64, 64, 128, 128, 256, 256, 512, 512),
}


def build_resnet(architecture: str, *, channels: int, side: int, classes: int) -> nn.Sequential:
    """A network of two parts, `body` and `head`."""
    from torchvision.models.resnet import BasicBlock

    widths = ARCHITECTURES[architecture]
    large = side > 64
    stem = nn.Conv2d(channels, widths[0], *((7, 2, 3) if large else (3, 1, 1)), bias=False)
    layers: list[nn.Module] = [stem, nn.BatchNorm2d(widths[0]), nn.ReLU(inplace=True)]
    if large:
        layers.append(nn.MaxPool2d(3, 2, 1))
    for before, width in zip(widths[:1] + widths, widths, strict=False):
        if before == width:
            layers.append(BasicBlock(width, width))
        else:
            shortcut = nn.Sequential(nn.Conv2d(before, width, 1, 2, bias=False), nn.BatchNorm2d(width))
            layers.append(BasicBlock(before, width, 2, shortcut))
    body = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return nn.Sequential(OrderedDict(body=body, head=nn.Linear(widths[-1], classes)))
