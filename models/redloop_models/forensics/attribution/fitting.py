"""Train the networks on random crops. A run that resumes ends with the weights of one that never stopped."""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from redloop_models.forensics.alterations import as_jpeg
from redloop_models.forensics.attribution.classifier import Classifier
from redloop_models.forensics.attribution.handling import JUDGED, JUDGED_QUALITIES, handled
from redloop_models.forensics.attribution.phases import PERIOD, PhaseNetwork
from redloop_models.forensics.attribution.windows import centre
from redloop_models.supervision import Supervisor

_BATCH = 32
_PHASE_BATCH, _PHASE_CROP = 8, 72
_WARM_UP = 0.1
_CROP_GRID = 8  # a decoder's traces repeat with its upsampling
_UNTOUCHED_SHARE = 0.3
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
    device, chances = next(classifier.parameters()).device, _balanced(samples)

    def loss(random: np.random.Generator) -> Tensor:
        batch = [samples[index] for index in random.choice(len(samples), _BATCH, p=chances)]
        crops = torch.stack([_random_crop(sample.window, crop, random) for sample in batch])
        targets = torch.tensor([sample.target for sample in batch], device=device)
        return functional.cross_entropy(classifier(crops.to(device))[0], targets)

    # Wide networks need smaller steps.
    peak_rate = min(2e-3, 1e-3 * (600 / classifier.feature_count) ** 1.5)
    optimiser = torch.optim.AdamW(classifier.parameters(), peak_rate, weight_decay=0.05, fused=True)
    _descend("classifier", classifier, optimiser, loss, epochs * math.ceil(len(samples) / _BATCH), seed, supervisor)


def fit_phases(
    network: PhaseNetwork, samples: Sequence[Sample], *, epochs: int, seed: int, supervisor: Supervisor
) -> None:
    """A crop's own class is to find its offset, and every other to prefer none. An epoch draws three a sample."""
    device, chances = network.patterns.device, _balanced(samples)
    side = min(_PHASE_CROP, *(sample.window.shape[-1] - PERIOD for sample in samples))

    def loss(random: np.random.Generator) -> Tensor:
        batch = [samples[index] for index in random.choice(len(samples), _PHASE_BATCH, p=chances)]
        crops, offsets = zip(*(_shifted_crop(sample.window, side, random) for sample in batch), strict=True)
        own = torch.tensor([sample.target for sample in batch])[:, None] == torch.arange(len(network.patterns))
        wanted = functional.one_hot(torch.tensor(offsets), PERIOD**2)[:, None].where(own[..., None], PERIOD**-2)
        log_chances = network(torch.stack(crops).to(device)).log_softmax(2)
        return functional.kl_div(log_chances, wanted.to(device), reduction="batchmean")

    optimiser = torch.optim.AdamW(network.parameters(), 2e-2, weight_decay=0.01, fused=True)
    _descend("phases", network, optimiser, loss, epochs * math.ceil(3 * len(samples) / _PHASE_BATCH), seed, supervisor)


def _descend(
    name: str,
    network: nn.Module,
    optimiser: torch.optim.Optimizer,
    loss_of: Callable[[np.random.Generator], Tensor],
    steps: int,
    seed: int,
    supervisor: Supervisor,
) -> None:
    """The optimiser comes with its peak rate. `name` is that of the checkpoint."""
    saved_at = time.monotonic()
    network.train()
    for step in range(_resume(name, network, optimiser, supervisor), steps):
        supervisor.progress(step / steps)
        share = (step + 0.5) / steps
        optimiser.param_groups[0]["lr"] = optimiser.defaults["lr"] * min(share / _WARM_UP, (1 - share) / (1 - _WARM_UP))
        loss = loss_of(np.random.default_rng([seed, step]))
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1, error_if_nonfinite=True)
        optimiser.step()
        if step + 1 == steps or time.monotonic() - saved_at > _CHECKPOINT_SECONDS:
            supervisor.save(name, _checkpoint(network, optimiser, step + 1))
            supervisor.log(f"{name}: step {step + 1} of {steps}, loss {loss.item():.3f}")
            saved_at = time.monotonic()
    network.eval()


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


def _shifted_crop(window: Tensor, side: int, random: np.random.Generator) -> tuple[Tensor, int]:
    """And the offset of its first whole cell. It is compressed once cut, so JPEG's own blocks give nothing away."""
    top, left = random.integers(window.shape[-1] - side + 1, size=2).tolist()
    crop = window[:, top : top + side, left : left + side]
    if random.random() > _UNTOUCHED_SHARE:
        crop = torch.tensor(as_jpeg(crop.numpy(), int(random.integers(*JUDGED_QUALITIES))))
    return crop, -top % PERIOD * PERIOD + -left % PERIOD


def _checkpoint(network: nn.Module, optimiser: torch.optim.Optimizer, step: int) -> dict[str, Tensor]:
    tensors = {"step": torch.tensor(step)}
    for name, parameter in network.named_parameters():
        tensors[name] = parameter
        tensors |= {f"{name}/{key}": moment for key, moment in optimiser.state[parameter].items()}
    return {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}


def _resume(checkpoint: str, network: nn.Module, optimiser: torch.optim.Optimizer, supervisor: Supervisor) -> int:
    tensors = supervisor.load(checkpoint)
    if tensors is None:
        return 0
    state = {}
    for index, (name, parameter) in enumerate(network.named_parameters()):
        parameter.data.copy_(tensors[name])
        state[index] = {key: tensors[f"{name}/{key}"].clone() for key in ("step", "exp_avg", "exp_avg_sq")}
    optimiser.load_state_dict({**optimiser.state_dict(), "state": state})
    supervisor.log(f"{checkpoint}: resumed after step {int(tensors['step'])}")
    return int(tensors["step"])
