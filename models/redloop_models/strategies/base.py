"""The settings of every strategy that runs networks, and how it reads the history as tensors."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from redloop_models.core.history import History
from redloop_models.core.outputs import filled
from redloop_models.core.strategy import Progress, State, Strategy
from redloop_models.devices import choose_device
from redloop_models.solvers import MarginLoss
from redloop_models.surrogates import Surrogate

LARGEST_SMALL_SIDE = 64  # an image with more pixels than this square is a photo


class TorchStrategy(Strategy):
    """The same history, state and seed give the same candidates, in any process."""

    def __init__(
        self,
        *,
        surrogates: Sequence[Surrogate] = (),
        effort: float = 1.0,
        seed: int = 0,
        device: torch.device | str | None = None,
    ) -> None:
        if not 0 < effort < float("inf"):
            raise ValueError(f"The effort must be a positive number, not {effort}.")
        self.surrogates, self.effort, self.seed = tuple(surrogates), effort, seed
        self.device = choose_device(device)
        self._uploaded: dict[int, tuple[Surrogate, Surrogate]] = {}

    def round_seed(self, history: History, purpose: int = 0) -> int:
        return hash((self.seed, history.rounds_spent, purpose))

    def generator(self, history: History, purpose: int = 0) -> torch.Generator:
        """Return a generator on the CPU, so that every device draws the same numbers."""
        return torch.Generator().manual_seed(self.round_seed(history, purpose))

    def on_device(self, surrogates: Sequence[Surrogate]) -> list[Surrogate]:
        """Move surrogates to the device. Each is uploaded once."""
        for each in surrogates:
            if id(each) not in self._uploaded:
                self._uploaded[id(each)] = each, each.on(self.device)
        return [self._uploaded[id(each)][1] for each in surrogates]


def portion(progress: Progress, start: float, stop: float) -> Progress:
    """Return the callback for a part of the work."""
    return lambda share: progress(start + share * (stop - start))


def by_shape(history: History, images: np.ndarray, progress: Progress) -> Iterator[tuple[np.ndarray, Progress]]:
    """Yield groups of images that can share a batch, each with its part of `progress`."""
    shapes, done = [tuple(history.task.shapes[image]) for image in images.tolist()], 0
    for shape in dict.fromkeys(shapes):
        alike = images[[each == shape for each in shapes]]
        yield alike, portion(progress, done / len(images), (done + len(alike)) / len(images))
        done += len(alike)


def clean_rows(history: History, images: np.ndarray) -> np.ndarray:
    return np.array([history.rows_of(image)[0] for image in images.tolist()], np.int64)


def margin_loss(history: History, images: np.ndarray, device: torch.device | str = "cpu") -> MarginLoss:
    """Return the criterion's loss for these images, over the columns of `history.scores`."""
    scores = filled(history.scores(clean_rows(history, images)))
    return MarginLoss.of(history.task.criterion.loss(scores, history.references[images]), device)


def as_tensor(pixels: np.ndarray) -> Tensor:
    """Share the array's memory where torch allows that, so the tensor must not be written to."""
    return torch.from_numpy(np.require(pixels, np.float32, ["C", "W"]))


def resized(pixels: Tensor, size: Sequence[int]) -> Tensor:
    """Resize one C x H x W image or change."""
    if pixels.shape[1:] == tuple(size):
        return pixels
    return interpolate(pixels[None], tuple(size), mode="bicubic", antialias=pixels[0].numel() > size[0] * size[1])[0]


def prefixed(prefix: str, tensors: dict[str, Tensor]) -> State:
    """Turn named tensors into entries of a state."""
    return {f"{prefix}.{name}": tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}


def within(state: State, prefix: str, device: torch.device) -> dict[str, Tensor]:
    """Return what `prefixed` stored. safetensors keeps no order, and the order decides float sums."""
    names = sorted(name for name in state if name.startswith(f"{prefix}."))
    return {name.removeprefix(f"{prefix}."): state[name].to(device) for name in names}
