"""What a campaign has found out about its target's backbone. It is kept in the strategy's state."""

from typing import Literal, Self

import msgspec
import torch
from msgspec import Struct

from redloop_models.backbones.framing import Framing
from redloop_models.core.strategy import State

_KEY = "backbone"

Use = Literal["trial", "learnt head", "own head", "gradients"]
"""A matched backbone is on trial at first. If no head on it explains the replies, it only lends its gradients."""


class SentTest(Struct, kw_only=True):
    """A picture that is no candidate: the carrier with its border scrambled, or else the background with probes."""

    border: Framing | None = None
    probes: list[tuple[str, int]] = []  # each a backbone's name and a variant
    control: bool = False  # its probe is upside down
    row: int | None = None  # of its answer


class Record(Struct, kw_only=True):
    carrier: int | None = None  # the image in whose shape and slots the tests are sent
    tests: list[SentTest] = []
    pending: int = 0  # how many of those are in the latest round
    rows_seen: int = 0
    skipped: dict[str, str] = {}  # backbones that could not be loaded, and why
    done: bool = False

    framing: Framing | None = None
    guessed: bool = False  # the replies did not show the framing
    backbone: str | None = None
    certain: bool = False  # the evidence is good enough to name it
    gain: float = 1  # how many times as far its probes moved the replies as other backbones' did
    checkpoint: int = 0
    use: Use = "trial"

    @classmethod
    def restore(cls, state: State) -> Self:
        return msgspec.json.decode(state[_KEY].numpy().tobytes(), type=cls) if _KEY in state else cls()

    def state(self) -> State:
        return {_KEY: torch.frombuffer(bytearray(msgspec.json.encode(self)), dtype=torch.uint8)}

    def findings(self) -> dict[str, str | float]:
        """Return the name for summary.json and the report's sentence, if there is a backbone to name."""
        if self.backbone is None or not self.certain:
            return {}
        cost = f"That took {len(self.tests)} queries to find." if self.tests else "Its first answers showed that."
        note = f"This model is built on {self.backbone}. {cost}"
        if self.gain >= 2:
            note += f" Changes made for it moved the scores {self.gain:.0f} times as far as those for other networks."
        if self.use == "own head":
            note += " It answers as that checkpoint does, with the checkpoint's own classifier."
        elif self.use == "gradients":
            note += " It does not follow the public weights closely, so it has probably been tuned."
        return {"backbone": self.backbone, "backbone_note": note}

    def notes(self) -> tuple[str, ...]:
        return tuple(f"The search for a backbone skipped {name}. {problem}" for name, problem in self.skipped.items())
