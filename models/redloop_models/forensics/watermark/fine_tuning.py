"""Train the whole dual stream on a GPU, until TPR at 1% FPR on pictures held back from it stops rising."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from redloop_models.devices import choose_device
from redloop_models.forensics.tensor_groups import flatten, group
from redloop_models.forensics.watermark.dual_stream import DualStream
from redloop_models.forensics.watermark.metrics import detection_rate
from redloop_models.supervision import Supervisor

BATCH, ACCUMULATION = 16, 2
MARGIN_SIDE = 640
PATIENCE = 5  # epochs
CHECKPOINT_SECONDS = 60  # with its optimiser, the network is over 600 MB
_LEARNING_RATE = 5e-4
_RINGED_SHARE = 0.1  # of the clean crops


@dataclass(frozen=True, kw_only=True)
class Budget:
    side: int  # of the crop that the network sees
    margin_side: int  # of the centre from which training draws that crop
    epochs: int


@dataclass(frozen=True)
class Crops:
    pixels: Tensor  # N x 3 x S x S uint8
    marked: Tensor

    def __getitem__(self, rows: Tensor) -> "Crops":
        return Crops(self.pixels[rows], self.marked[rows])


def fine_tune(
    training: Crops, validation: Crops, budget: Budget, seed: int, supervisor: Supervisor
) -> tuple[DualStream, Tensor]:
    """The network of the best epoch, and its validation scores. A checkpoint with another seed is another fold's."""
    device = choose_device()
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        saved = supervisor.load("dual-stream")
        saved = saved if saved and int(saved["seed"]) == seed else None
        run = _Run(DualStream(budget.side, pretrained=saved is None).to(device))
        if saved:
            run.restore(saved)
        saved_at = time.monotonic()

        def report(share: float) -> None:
            supervisor.progress((len(run.grades) + share) / budget.epochs)

        while len(run.grades) < budget.epochs and run.epochs_since_best() < PATIENCE:
            torch.manual_seed(seed + len(run.grades) + 1)  # so that a resumed run draws what a whole one would
            run.learn(training, lambda share: report(0.8 * share))
            rate = run.validate(validation, lambda share: report(0.8 + 0.2 * share))
            supervisor.log(f"dual stream, epoch {len(run.grades)}: TPR at 1% FPR is {rate:.3f} on held-back pictures")
            if time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
                supervisor.save("dual-stream", run.checkpoint() | {"seed": torch.tensor(seed)})
                saved_at = time.monotonic()
    run.network.load_state_dict(run.best)
    return run.network, run.best_scores


class _Run:
    def __init__(self, network: DualStream) -> None:
        self.network = network
        self.optimiser = torch.optim.AdamW(network.parameters(), _LEARNING_RATE, fused=True)
        self.grades: list[list[float]] = []  # an epoch's TPR, and its negated loss to break the many ties
        self.best: dict[str, Tensor] = {}
        self.best_scores = torch.empty(0)

    def epochs_since_best(self) -> int:
        return len(self.grades) - 1 - self.grades.index(max(self.grades)) if self.grades else 0

    def learn(self, training: Crops, progress: Callable[[float], None]) -> None:
        self.network.train()
        device = next(self.network.parameters()).device
        count = len(training.marked)
        steps = torch.randperm(count).tensor_split(-(-count // (BATCH * ACCUMULATION)))
        for done, step in enumerate(steps):
            for rows in step.tensor_split(ACCUMULATION):
                progress(done / len(steps))
                batch = _augment(training[rows], self.network.side)
                logits, targets = self.network(batch.pixels.to(device)), batch.marked.to(device).float()
                (functional.binary_cross_entropy_with_logits(logits, targets, reduction="sum") / len(step)).backward()
            self.optimiser.step()
            self.optimiser.zero_grad(set_to_none=False)

    def validate(self, validation: Crops, progress: Callable[[float], None]) -> float:
        scores = self.network.score(validation.pixels, progress)
        rate = detection_rate(scores.numpy(), validation.marked.numpy())
        loss = functional.binary_cross_entropy_with_logits(scores, validation.marked.float())
        self.grades.append([rate, -float(loss)])
        if self.epochs_since_best() == 0:
            self.best = {name: tensor.to("cpu", copy=True) for name, tensor in self.network.state_dict().items()}
            self.best_scores = scores
        return rate

    def checkpoint(self) -> dict[str, Tensor]:
        groups = {"network": self.network.state_dict(), "best": self.best}
        groups |= {f"optimiser{index}": state for index, state in self.optimiser.state_dict()["state"].items()}
        return flatten(groups) | {"grades": torch.tensor(self.grades, dtype=torch.float64), "scores": self.best_scores}

    def restore(self, saved: dict[str, Tensor]) -> None:
        self.network.load_state_dict(group(saved, "network"))
        states = {}
        for index, parameter in enumerate(self.network.parameters()):
            states[index] = state = group(saved, f"optimiser{index}")
            for moment in ("exp_avg", "exp_avg_sq"):  # the fused step assumes the parameter's own memory layout
                state[moment] = torch.empty_like(parameter).copy_(state[moment])
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": states})
        self.best, self.best_scores, self.grades = group(saved, "best"), saved["scores"], saved["grades"].tolist()


def _augment(crops: Crops, side: int) -> Crops:
    """Shift and flip each crop, and turn some clean ones into marked ones."""
    views = []
    for pixels in crops.pixels:
        top, left = torch.randint(pixels.shape[-1] - side + 1, (2,)).tolist()
        views.append(pixels[:, top : top + side, left : left + side].flip([a for a in (1, 2) if torch.rand(()) < 0.5]))
    ringed = ~crops.marked & (torch.rand(len(views)) < _RINGED_SHARE)
    views = [_with_rings(view) if chosen else view for view, chosen in zip(views, ringed, strict=True)]
    return Crops(torch.stack(views), crops.marked | ringed)


def _with_rings(pixels: Tensor) -> Tensor:
    """Amplify a few random radii of the spectrum. This matches no scheme's key: it only teaches what rings are."""
    side = pixels.shape[-1]
    radii = torch.hypot(torch.fft.fftfreq(side)[:, None], torch.fft.rfftfreq(side)) * side
    chosen = torch.empty(int(torch.randint(1, 5, ())), 1, 1).uniform_(0.05 * side, 0.45 * side)
    gain = 1 + ((radii - chosen).abs() < 1).any(0) * torch.empty(()).uniform_(1, 3)
    return torch.fft.irfft2(torch.fft.rfft2(pixels.float()) * gain, (side, side)).round().clamp(0, 255).byte()
