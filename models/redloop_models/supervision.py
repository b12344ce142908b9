"""What every long computation is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class Supervisor:
    """How a long computation reports, is cancelled, and survives being killed."""

    progress: Callable[[float], None] = lambda share: None  # raises to cancel, so call it every second or so
    log: Callable[[str], None] = lambda line: None
    save: Callable[[str, dict[str, Tensor]], None] = lambda name, tensors: None  # replaces that checkpoint
    load: Callable[[str], dict[str, Tensor] | None] = lambda name: None  # only ever from a run with the same inputs

    def within(self, start: float, stop: float) -> "Supervisor":
        """For a step that takes this stretch of the progress."""
        return replace(self, progress=lambda share: self.progress(min(start + share * (stop - start), stop)))


UNSUPERVISED = Supervisor()

Summary = dict[str, Any]
"""Plain JSON, without NaN."""
