"""Train the classifier on random crops. A run that resumes ends with the weights of one that never stopped."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from redloop_models.forensics.attribution.classifier import Classifier
from redloop_models.forensics.attribution.handling import JUDGED, handled
from redloop_models.forensics.attribution.windows import centre
from redloop_models.supervision import Supervisor

_BATCH = 32
_WARM_UP = 0.1
_CROP_GRID = 8  # a decoder's traces repeat with its upsampling
_UNTOUCHED_SHARE = 0.3
_CHECKPOINT = "classifier"
_CHECKPOINT_SECONDS = 30


@dataclass(frozen=True)
class Sample:
    window: Tensor
    target: int
    from_photos: bool = False


def fit_classifier(
    classifier: Classifier, samples: Sequence[Sample], *, crop: int, epochs: int, seed: int, supervisor: Supervisor
) -> None:
    """An epoch draws as many crops as there are samples."""
    device = next(classifier.parameters()).device
    steps = epochs * math.ceil(len(samples) / _BATCH)
    # Wide networks need smaller steps.
    peak_rate = min(2e-3, 1e-3 * (600 / classifier.feature_count) ** 1.5)
    optimiser = torch.optim.AdamW(classifier.parameters(), weight_decay=0.05, fused=True)
    chances, saved_at = _balanced(samples), time.monotonic()
    classifier.train()
    for step in range(_resume(classifier, optimiser, supervisor), steps):
        supervisor.progress(step / steps)
        share = (step + 0.5) / steps
        optimiser.param_groups[0]["lr"] = peak_rate * min(share / _WARM_UP, (1 - share) / (1 - _WARM_UP))
        random = np.random.default_rng([seed, step])
        batch = [samples[index] for index in random.choice(len(samples), _BATCH, p=chances)]
        crops = torch.stack([_random_crop(sample.window, crop, random) for sample in batch])
        targets = torch.tensor([sample.target for sample in batch], device=device)
        loss = functional.cross_entropy(classifier(crops.to(device))[0], targets)
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(classifier.parameters(), 1, error_if_nonfinite=True)
        optimiser.step()
        if step + 1 == steps or time.monotonic() - saved_at > _CHECKPOINT_SECONDS:
            _save(classifier, optimiser, step + 1, supervisor)
            supervisor.log(f"classifier: step {step + 1} of {steps}, loss {loss.item():.3f}")
            saved_at = time.monotonic()
    classifier.eval()


def _balanced(samples: Sequence[Sample]) -> np.ndarray:
    """Classes are drawn equally often, and what was made from photos takes half of its class at most."""
    groups = Counter((sample.target, sample.from_photos) for sample in samples)
    weights = np.ones(len(samples))
    for index, sample in enumerate(samples):
        if sample.from_photos and (given := groups[sample.target, False]):
            weights[index] = min(1, given / groups[sample.target, True])
    targets = np.array([sample.target for sample in samples])
    weights /= np.bincount(targets, weights)[targets]
    return weights / weights.sum()


def _random_crop(window: Tensor, crop: int, random: np.random.Generator) -> Tensor:
    """Some keep the phase of the decoder's grid. None is flipped."""
    side = min(crop * 3 // 2, window.shape[-1])
    top, left = random.integers((window.shape[-1] - side) // _CROP_GRID + 1, size=2) * _CROP_GRID
    part = window[:, top : top + side, left : left + side]
    if random.random() > _UNTOUCHED_SHARE:
        part = handled(part, JUDGED[random.integers(len(JUDGED))], random)
    return centre(part, crop)


def _save(classifier: Classifier, optimiser: torch.optim.Optimizer, step: int, supervisor: Supervisor) -> None:
    tensors = {"step": torch.tensor(step)}
    for name, parameter in classifier.named_parameters():
        tensors[name] = parameter
        tensors |= {f"{name}/{key}": moment for key, moment in optimiser.state[parameter].items()}
    supervisor.save(_CHECKPOINT, {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()})


def _resume(classifier: Classifier, optimiser: torch.optim.Optimizer, supervisor: Supervisor) -> int:
    tensors = supervisor.load(_CHECKPOINT)
    if tensors is None:
        return 0
    state = {}
    for index, (name, parameter) in enumerate(classifier.named_parameters()):
        parameter.data.copy_(tensors[name])
        state[index] = {key: tensors[f"{name}/{key}"].clone() for key in ("step", "exp_avg", "exp_avg_sq")}
    optimiser.load_state_dict({**optimiser.state_dict(), "state": state})
    supervisor.log(f"classifier: resumed after step {int(tensors['step'])}")
    return int(tensors["step"])
