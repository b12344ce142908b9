"""What every strategy that runs networks is given."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from redloop_models.core.history import History
from redloop_models.core.strategy import Progress, Strategy
from redloop_models.devices import choose_device
from redloop_models.surrogates import Surrogate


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
        """On the CPU, so that every device draws the same numbers."""
        return torch.Generator().manual_seed(self.round_seed(history, purpose))

    def on_device(self, surrogates: Sequence[Surrogate]) -> list[Surrogate]:
        """Each is uploaded once."""
        for each in surrogates:
            if id(each) not in self._uploaded:
                self._uploaded[id(each)] = each, each.on(self.device)
        return [self._uploaded[id(each)][1] for each in surrogates]


def portion(progress: Progress, start: float, stop: float) -> Progress:
    """For a part of the work."""
    return lambda share: progress(start + share * (stop - start))


def by_shape(history: History, images: np.ndarray, progress: Progress) -> Iterator[tuple[np.ndarray, Progress]]:
    """Groups of images that can share a batch, each with its part of `progress`."""
    shapes, done = [tuple(history.task.shapes[image]) for image in images.tolist()], 0
    for shape in dict.fromkeys(shapes):
        alike = images[[each == shape for each in shapes]]
        yield alike, portion(progress, done / len(images), (done + len(alike)) / len(images))
        done += len(alike)
