"""Weighs the replies to probes, and chooses the probes to send next. A group is the backbones on one picture."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np

Group = Sequence[str]

_CERTAIN, LIKELY, _POSSIBLE, _RIVAL = 9.0, 5.0, 0.0, 4.0  # logarithms of Bayes factors
_LOOKALIKE = -8.0  # the same for a stranger that heeds a probe only for its grid or colours, before any control
_GIVEN = 3.5  # and for the user having chosen a network as a surrogate
DECOYS = ("(noise 1)", "(noise 2)")  # they fill a short list, so that there is something to compare with
_GAINS = np.array([2.8, 5.6, 11.0, 22.0])  # how much more a backbone's own probes move a target than others' do
_RESAMPLING = 0.5  # what rounding to 8 bits adds to a picture's response, in probes
_GROUPS = 3, 10  # the fewest and the most pictures in a pass
_FOLLOW_UP = 6  # pictures


@dataclass(frozen=True)
class Evidence:
    """A picture with m probes gets a squared response that is exponential, with mean blur^2 + s (m + r + g^2 h).

    Here h is 1 if one of them was made for the target's backbone, and g is a gain. Both g and s are integrated out.
    A control is a probe turned upside down. Its backbone does not heed it, but a lookalike does.
    """

    groups: Sequence[Group]
    responses: np.ndarray  # pictures x scores: each reply less that to the bare background
    blur: float  # the least response that means anything
    controls: np.ndarray  # for each picture
    given: Collection[str]  # the user's surrogates

    @cached_property
    def ranking(self) -> list[tuple[str, float]]:
        """Each backbone with the logarithm of its Bayes factor against no match, the highest first."""
        energies, usual = self._energies, self._sizes + _RESAMPLING
        scales = np.geomspace(self.blur**2 / 30, energies.max(), 60)[:, None, None]

        def log_likelihood(shares: np.ndarray) -> np.ndarray:
            means = self.blur**2 + scales * shares
            return np.logaddexp.reduce(-(np.log(means) + energies / means).sum(-1))

        unmatched = log_likelihood(usual)

        def with_gain(heeded: np.ndarray) -> float:
            ratios = log_likelihood(usual + np.square(_GAINS)[:, None] * heeded) - unmatched
            return float(np.logaddexp.reduce(ratios) - math.log(len(_GAINS)))

        factors = {}
        for name in (each for each in self.uses if each not in DECOYS):
            own, doubt = self._carry(name), -_GIVEN * (name in self.given)
            factors[name] = with_gain(own & ~self.controls) - float(np.logaddexp(doubt, with_gain(own) + _LOOKALIKE))
        return sorted(factors.items(), key=lambda item: -item[1])

    def gain(self, name: str) -> float:
        """Return how many times as far its probes moved the replies as another probe did."""
        own = self._carry(name) & ~self.controls
        if own.all():
            return 1.0
        each = self._energies[~own].sum() / self._sizes[~own].sum()
        return math.sqrt(max((self._energies[own] / each - self._sizes[own] + 1).mean(), 1))

    def _carry(self, name: str) -> np.ndarray:
        return np.array([name in group for group in self.groups])

    @cached_property
    def _sizes(self) -> np.ndarray:
        return np.array([len(group) for group in self.groups])

    @cached_property
    def _energies(self) -> np.ndarray:
        moves, sizes = self.responses, self._sizes
        if (sizes > 1).sum() > 4:  # any pattern moves the reply a little, in much the same direction
            moves = moves - sizes[:, None] * np.median((moves / sizes[:, None])[sizes > 1], axis=0)
        return np.square(moves).mean(1) + self.blur**2

    @cached_property
    def uses(self) -> Counter[str]:
        return Counter(name for group in compress(self.groups, ~self.controls) for name in group)

    @property
    def is_certain(self) -> bool:
        """Whether the leader may be named: it is far likelier than no match, and than any other backbone."""
        return self._leads_by(_CERTAIN)

    def _leads_by(self, factor: float) -> bool:
        (leader, best), *others = self.ranking
        alone = [leader] in map(list, self.groups)
        return alone and best >= factor and all(other < best - _RIVAL for _, other in others)

    @property
    def needs_control(self) -> bool:
        """Whether the leader is likely, and has had more pictures of its own than controls."""
        leader, factor = self.ranking[0]
        own = self.controls[self._carry(leader) & (self._sizes == 1)]
        return factor >= LIKELY and (~own).sum() > own.sum() and not self.is_certain

    def leads(self, variants: int) -> list[str]:
        """Return the backbones that are worth a picture of their own. There are none once one is certain."""
        if self._leads_by(_CERTAIN + 1):
            return []
        near = [name for name, factor in self.ranking if factor > max(_POSSIBLE, self.ranking[0][1] - _RIVAL)]
        return [name for name in near if self.uses[name] < variants][:2]


def first_groups(names: Sequence[str], room: int) -> list[list[str]]:
    """Put each backbone on two pictures, among different company, and leave some of the `room` to follow leads."""
    names = [*names, *DECOYS][: max(len(names), 3)]
    count = min(max((room - _FOLLOW_UP) // 2, _GROUPS[0] + (room > 9)), _GROUPS[1], len(names))
    passes = ([(place + shift * (place // count)) % count for place in range(len(names))] for shift in (0, 1))
    return [
        [name for name, own in zip(names, groups, strict=True) if own == group]
        for groups in passes
        for group in range(count)
    ]
