"""Train a native surrogate from labelled images."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad

from redloop_models.devices import choose_device, mixed_precision
from redloop_models.surrogates.native import MAX_CLASSES, MAX_SIDE, Description, save_native

_BATCH = 128


def train_native(
    images: Tensor,
    labels: Tensor,
    *,
    architecture: str = "resnet18",
    epochs: int = 15,
    seed: int = 0,
    device: torch.device | str | None = None,
    progress: Callable[[float], None] = lambda share: None,
) -> bytes:
    """The surrogate's file. `images` is N x C x H x W, uint8 or floats in [0, 1]; `labels` count from 0."""
    _check(images, labels, epochs)
    device = choose_device(device)
    generator = torch.Generator().manual_seed(seed)
    sample = _as_float(images[:: math.ceil(images.numel() / 2**24)])
    mean = sample.mean((0, 2, 3), keepdim=True)
    description = Description(
        architecture=architecture,
        size=(images.shape[2], images.shape[3]),
        classes=int(labels.max()) + 1,
        mean=mean.flatten().tolist(),
        deviation=max(float(sample.std()), 0.01),
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = description.build()
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    batches = math.ceil(len(images) / _BATCH)
    steps = epochs * batches
    optimiser = torch.optim.AdamW(network.parameters(), lr=0.01, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / (0.15 * steps + 1), (steps - step) / (0.85 * steps), 1)
    )
    if steps < 100:
        _average_statistics_faster(network)
    for epoch in range(epochs):
        for number, rows in enumerate(torch.randperm(len(images), generator=generator).tensor_split(batches)):
            batch = (_shift_and_mirror(_as_float(images[rows]), generator) - mean) / description.deviation
            with mixed_precision(device):
                logits = network(batch.to(device, memory_format=torch.channels_last))
            optimiser.zero_grad()
            cross_entropy(logits.float(), labels[rows].to(device, torch.long)).backward()
            optimiser.step()
            schedule.step()
            progress((epoch * batches + number + 1) / steps)
    return save_native(description, network)


def _check(images: Tensor, labels: Tensor, epochs: int) -> None:
    if images.ndim != 4 or images.shape[1] not in (1, 3) or max(images.shape[2:]) > MAX_SIDE:
        raise ValueError(f"Images must be N x C x H x W, grey or RGB, up to {MAX_SIDE} px; got {tuple(images.shape)}.")
    if labels.shape != images.shape[:1]:
        raise ValueError(f"Training needs one label an image; got {tuple(labels.shape)} for {len(images)} images.")
    if len(labels.unique()) < 2 or labels.min() < 0 or labels.max() >= MAX_CLASSES:
        raise ValueError(f"Training needs at least two classes, with labels from 0 to {MAX_CLASSES - 1}.")
    if images.dtype != torch.uint8 and not 0 <= images.min() <= images.max() <= 1:
        raise ValueError(f"Pixels must be uint8 or lie in [0, 1]; these run from {images.min():g} to {images.max():g}.")
    if epochs < 1:
        raise ValueError(f"Training needs at least one epoch; got {epochs}.")


def _as_float(images: Tensor) -> Tensor:
    return images / 255 if images.dtype == torch.uint8 else images.float()


def _average_statistics_faster(network: nn.Module) -> None:
    """At the usual momentum, a short training ends before batch norm has forgotten its first statistics."""
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 0.7


def _shift_and_mirror(images: Tensor, generator: torch.Generator) -> Tensor:
    count, _, height, width = images.shape
    reach = min(height, width) // 10
    padded = pad(images, [reach] * 4, mode="reflect")
    top, left = torch.randint(2 * reach + 1, (2, count), generator=generator)
    shifted = padded.unfold(2, height, 1).unfold(3, width, 1)[torch.arange(count), :, top, left]
    mirrored = torch.rand(count, 1, 1, 1, generator=generator) < 0.5
    return torch.where(mirrored, shifted.flip(3), shifted)
