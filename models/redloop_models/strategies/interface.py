"""What a strategy is: two functions of the history, with no loop and no memory of their own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from redloop_models.devices import choose_device
from redloop_models.strategies.history import History
from redloop_models.surrogates import Surrogate

State = dict[str, Tensor]
"""All that a strategy carries from one round to the next. It is stored as safetensors, and starts empty."""

STATE_VERSION = 1
"""Raise it when any strategy's state changes meaning. A stored campaign then starts again from its replies."""

Progress = Callable[[float], None]
"""Told the share of the work that is done. It raises to cancel, so call it every second or so."""


def unwatched(share: float) -> None:
    """The progress callback of a caller who does not care."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What the next query will try."""

    image: Tensor  # one entry a slot: the open image that it is spent on. An image may have several
    phase: Tensor  # N, of Phase
    epsilon: Tensor  # N: the L2 radius being tried
    kappa: Tensor  # N: the margin asked of the surrogates
    state: State


class Strategy(ABC):
    """The same history, state and seed give the same candidates, in any process."""

    splits: ClassVar[bool]
    """Whether `craft` is most of the work, so that sharing its slots among workers pays."""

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

    @abstractmethod
    def plan(self, history: History, state: State, slots: int, progress: Progress = unwatched) -> Plan:
        """Learn from the replies and share out at most `slots`. Using none ends the campaign."""

    @abstractmethod
    def craft(self, history: History, plan: Plan, part: slice, progress: Progress = unwatched) -> Tensor:
        """One candidate, on the CPU, for each entry of `plan.image[part]`."""
