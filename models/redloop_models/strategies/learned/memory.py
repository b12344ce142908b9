"""What the strategy keeps on its device between rounds, so that nothing is uploaded or computed twice."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from redloop_models.core.history import History
from redloop_models.devices import chunk_size, in_chunks
from redloop_models.strategies.learned.model.students import LARGEST_SIDE, Standardiser
from redloop_models.strategies.learned.process.prior import Prior
from redloop_models.surrogates import Surrogate

_SAMPLE = 100  # originals, from which colours and contrast are judged
CACHE_VALUES = 2**26  # in one cache


class TensorCache:
    """Tensors of one shape, by number. It is emptied when it is full."""

    def __init__(self, compute: Callable[[list[int]], Tensor], shape: Sequence[int], device: torch.device) -> None:
        self._compute, self._pool = compute, torch.empty(0, *shape, device=device)
        self._capacity = CACHE_VALUES // self._pool.shape[1:].numel()
        self._places: dict[int, int] = {}

    def __getitem__(self, numbers: Tensor) -> Tensor:
        """`numbers` is on the CPU, and may have any shape."""
        wanted = numbers.flatten().tolist()
        if missing := sorted(set(wanted).difference(self._places)):
            if len(self._places) + len(missing) > self._capacity:
                self._places, missing = {}, sorted(set(wanted))
            self._add(missing)
        places = torch.tensor([self._places[number] for number in wanted], dtype=torch.long)
        return self._pool.index_select(0, places.to(self._pool.device)).unflatten(0, numbers.shape)

    def _add(self, numbers: list[int]) -> None:
        start, stop = len(self._places), len(self._places) + len(numbers)
        if stop > len(self._pool):
            grown = self._pool.new_empty(max(stop, min(4 * stop, self._capacity)), *self._pool.shape[1:])
            grown[:start] = self._pool[:start]
            self._pool = grown
        self._pool[start:stop] = self._compute(numbers).to(self._pool.device)
        self._places.update(zip(numbers, range(start, stop), strict=True))


class Memory:
    """Of one history. Originals go by image, and candidates and features by row, since neither is ever renumbered."""

    def __init__(self, history: History, surrogates: Sequence[Surrogate], device: torch.device) -> None:
        self.history, self.device, self.shape = history, device, torch.Size(history.task.shapes[0])
        self.originals = TensorCache(partial(_stacked, history.original), self.shape, device)
        self.candidates = TensorCache(partial(_stacked, history.candidate), self.shape, device)
        sample = _stacked(history.original, list(range(min(len(history.open), _SAMPLE))))
        self.prior, self.standardise = Prior(sample, device), Standardiser(sample, device)

        distinct = {surrogate.name: surrogate for surrogate in surrogates}.values()
        self.surrogates = [each.at(min(max(*self.shape, LARGEST_SIDE), max(each.size))) for each in distinct]
        sizes = [self.shape[1:], *(each.size for each in self.surrogates)]
        self.chunk = chunk_size(device, 4 * max(height * width for height, width in sizes))
        self.features = {
            each.name: TensorCache(partial(self._features, each), [each.head.in_features], device)
            for each in self.surrogates
        }
        self.predictions: dict[tuple[float, ...], TensorCache] = {}  # of one edition of the committee
        self.heartbeat: Callable[[], None] = lambda: None

    def _features(self, surrogate: Surrogate, rows: list[int]) -> Tensor:
        def compute(part: slice) -> Tensor:
            self.heartbeat()
            return surrogate.features(self.candidates[torch.tensor(rows[part])]).nan_to_num(0, 0, 0)

        return torch.cat(in_chunks(compute, len(rows), self.chunk))


def _stacked(read: Callable[[int], np.ndarray], numbers: list[int]) -> Tensor:
    return torch.from_numpy(np.stack([read(number) for number in numbers]))
