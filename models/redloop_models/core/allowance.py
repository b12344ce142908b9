"""How much a campaign may still ask."""

import math
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Allowance:
    """At least one of `rounds` and `budget` is set, and both hold."""

    width: int  # the most slots in a round
    per_request: int  # the most slots in a request
    rounds: int | None
    budget: int | None = None  # of pictures asked
    rounds_spent: int = 0
    asked: int = 0
    answered: int = 0
    seconds: float = 0  # for which the target's limits hold up a full round

    @property
    def left(self) -> int:
        """Slots, this round's included."""
        return self._least(self.rounds_spent, self.asked)

    @property
    def slots(self) -> int:
        """In this round."""
        return min(self.width, self.left)

    @property
    def total(self) -> int:
        return self.asked + self.left

    def after(self, slots: int) -> int:
        """What is left once this round has used so many."""
        return self._least(self.rounds_spent + 1, self.asked + slots)

    @property
    def rounds_in_all(self) -> int:
        return self.rounds_spent + math.ceil(self.left / self.width)

    def _least(self, rounds_spent: int, asked: int) -> int:
        by_rounds = math.inf if self.rounds is None else (self.rounds - rounds_spent) * self.width
        return int(max(min(by_rounds, math.inf if self.budget is None else self.budget - asked), 0))
