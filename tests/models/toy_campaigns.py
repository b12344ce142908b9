"""A small target, and a campaign that passes through storage as the service's does."""

from dataclasses import replace

import torch
from safetensors.torch import load, save
from torch import nn

from redloop_models.strategies import run_locally
from redloop_models.surrogates import Surrogate


def toy_case(count=6, shape=(3, 6, 6), classes=3):
    """A linear target that sees only coarse patterns, with images that it classifies correctly."""
    generator = torch.Generator().manual_seed(0)
    weights = torch.randn(classes, shape[0] * 4, generator=generator)

    def target(images):
        return nn.functional.adaptive_avg_pool2d(images - 0.5, 2).flatten(1) @ weights.T

    coarse = 0.5 + 0.4 * (torch.rand(count, shape[0], 2, 2, generator=generator) - 0.5)
    images = nn.functional.interpolate(coarse, shape[1:])
    return target, images, target(images).argmax(1)


def coarse_surrogate(*extra_layers):
    """It has the features that the toy target uses, and seven classes that mean nothing."""
    body = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), *extra_layers)
    return Surrogate("coarse", body, nn.Linear(12, 7), size=(6, 6))


class Stored:
    """Builds the strategy anew for every call, and passes its state through safetensors."""

    def __init__(self, build):
        self.build = build

    def plan(self, *arguments):
        plan = self.build().plan(*arguments)
        return replace(plan, state=load(save(plan.state)))

    def craft(self, *arguments):
        candidates = self.build().craft(*arguments)
        assert candidates.isfinite().all()
        return candidates


def play(build, target, images, labels, rounds=14, **options):
    *_, history = run_locally(Stored(build), target, images, labels, rounds=rounds, **options)
    return history
