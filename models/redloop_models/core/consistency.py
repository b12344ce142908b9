"""What is known of a target from sending it pictures again: whether it is steady, noisy, or another model by now."""

from copy import deepcopy
from enum import Enum, auto
from statistics import median
from typing import Self

from msgspec import Struct

from redloop_models.core.confirmation import Answer, Consistency, Example, SequentialTest

# As shares of the target's scale, so that no figure depends on the scores' own scale or offset.
_TIE, _JITTER, _SLIGHT = 1e-4, 5e-3, 0.1
_GAPS_KEPT, _DEVIATIONS_KEPT = 15, 64

_BEYOND_NOISE, _FEWEST_DEVIATIONS = 8, 8
_CAUTION = 2
_LABEL_REPEATS = 6  # only near the boundary does noise show in a label, and there about half the time
_NOISY_LABELS = 0.1  # of the repeats
_BROKEN_SHARES = 0.01, 0.05, 0.1, 0.2  # of the replies, as assumed once 0, 1, 2 and more have been found broken

_MOST_DISPUTES = 3
DOUBT_AFTER_BREAK, _DOUBT_OF_CHANGE = 2, 4


class Ruling(Enum):
    """What a third answer says of two that differed."""

    FIRST_HOLDS = auto()
    SECOND_HOLDS = auto()
    NOISE = auto()


class Dispute(Struct, gc=False):
    """A picture whose repeat differed. A third answer will settle it."""

    image: int
    example: Example  # as it was before that repeat
    second: Answer
    weight: int  # the doubt that it adds if its first answer has moved


class DriftTest(Struct, kw_only=True, omit_defaults=True, gc=False):
    """Old pictures, the canaries, are sent until the doubt is gone. One that holds takes 1 from it."""

    doubt: int
    after_break: bool = False
    disputes: dict[int, Dispute] = {}  # by observation
    moved: list[int] = []  # the requests whose answers no longer hold


class TargetConsistency(Struct, kw_only=True, omit_defaults=True, gc=False, tag_field="version", tag=2):
    state: Consistency = Consistency.UNTESTED
    drift_test: DriftTest | None = None
    labels_only: bool = False
    gaps: list[float] = []  # between the two highest scores of the first clean pictures

    repeats: int = 0
    example_repeats: int = 0
    surprises: int = 0  # repeats that differed by more than noise explains
    deviations: list[float] = []  # between two margins of one picture
    since_repeat: int = 0  # answers

    discarded: list[int] = []  # requests whose reply was not the model's
    constant_replies: int = 0
    repeat_before: int = 0  # an example that was last sent before this observation is sent once more

    @property
    def noisy(self) -> bool:
        return self.state == Consistency.NOISY

    @property
    def steady(self) -> bool:
        return self.state == Consistency.STEADY

    @property
    def changed(self) -> bool:
        return self.state == Consistency.CHANGED

    @property
    def scale(self) -> float:
        """A typical margin."""
        return median(self.gaps) if self.gaps else 0.0

    @property
    def noise(self) -> float:
        """The standard deviation of a margin. It comes from the median, which a few broken replies do not move."""
        if not self.deviations or self.state == Consistency.UNTESTED:
            return 0.0
        # The first few may be small by chance, and would confirm examples that seldom fool the target.
        return 1.05 * median(self.deviations) * (1 + self.noisy * _CAUTION / len(self.deviations))

    @property
    def tie(self) -> float:
        """The margin up to which a lead is no success. It clears a steady target's jitter too."""
        return max(_TIE * self.scale, 0 if self.noisy else 3 * self.noise)

    @property
    def test(self) -> SequentialTest:
        share = _BROKEN_SHARES[min(max(self.surprises + self.constant_replies, self.noisy), 3)]
        return SequentialTest(tie=self.tie, broken_share=share, noise=self.noise if self.noisy else None)

    @property
    def regime(self) -> tuple[object, ...]:
        """When this changes, what counts of any image may."""
        return self.state, self.test.repeats_needed([]), self.repeat_before, len(self.discarded)

    def is_disputed(self, example: Example) -> bool:
        return self.drift_test is not None and example.observation in self.drift_test.disputes

    def learn_scale(self, gap: float) -> None:
        if gap > 0 and len(self.gaps) < _GAPS_KEPT:
            self.gaps = [*self.gaps, gap]

    def differ(self, one: Answer, other: Answer, resolution: float = 0) -> bool:
        """By more than the target's arithmetic or known noise explains. `resolution` is that of the scores' floats."""
        if self.labels_only:
            return one.prediction != other.prediction and not self.noisy
        if self.noisy and len(self.deviations) < _FEWEST_DEVIATIONS:
            return False
        return abs(one.margin - other.margin) > max(_JITTER * self.scale, _BEYOND_NOISE * self.noise, resolution)

    def record(self, first: Answer, repeat: Answer, *, of_example: bool) -> None:
        """Take in a repeat that agreed."""
        self.repeats, self.since_repeat = self.repeats + 1, 0
        self.example_repeats += of_example
        deviation = abs(repeat.margin - first.margin)
        if not self.labels_only and (deviation or not self.noisy):  # rounded scores hide noise, and do not measure it
            self.deviations = [*self.deviations[1 - _DEVIATIONS_KEPT :], deviation]
        if self.state == Consistency.UNTESTED and (not self.labels_only or self.example_repeats >= _LABEL_REPEATS):
            self.state = Consistency.STEADY

    def surprise(self, dispute: Dispute) -> None:
        """Take in a repeat that differed."""
        self.repeats, self.surprises, self.since_repeat = self.repeats + 1, self.surprises + 1, 0
        if self.changed:
            return
        if self.labels_only and self.surprises >= max(2, _NOISY_LABELS * min(self.repeats, _DEVIATIONS_KEPT)):
            self._turn_noisy([])
        elif dispute.weight or not self.labels_only:
            test = self.drift_test = self.drift_test or DriftTest(doubt=1)
            if len(test.disputes) < _MOST_DISPUTES:
                test.disputes[dispute.example.observation] = dispute

    def settle(self, observation: int, third: Answer, resolution: float) -> Ruling:
        """End a dispute. Answers that move a little, as they do with the rest of a batch, are noise."""
        assert self.drift_test is not None
        test, dispute = self.drift_test, self.drift_test.disputes.pop(observation)
        first, second = dispute.example.answer, dispute.second
        if not self.differ(first, third, resolution):
            self.canary_held()
            return Ruling.FIRST_HOLDS
        is_slight = abs(third.margin - first.margin) < _SLIGHT * self.scale and not self.labels_only
        if (is_slight or self.differ(second, third, resolution)) and not (test.after_break and self.steady):
            self._turn_noisy([abs(a.margin - b.margin) for a, b in ((first, second), (second, third), (first, third))])
            return Ruling.NOISE
        if dispute.example.request not in test.moved:
            test.moved, test.doubt = [*test.moved, dispute.example.request], test.doubt + dispute.weight
        self._conclude()
        return Ruling.SECOND_HOLDS

    def canary_held(self) -> None:
        if self.drift_test is not None:
            self.drift_test.doubt = max(self.drift_test.doubt - 1, 0)
            self._conclude()

    def after_break(self, observation: int) -> Self:
        """The model behind the address may be another now. A few labels cannot show that, so every example must."""
        resumed = deepcopy(self)
        resumed.drift_test = DriftTest(doubt=DOUBT_AFTER_BREAK, after_break=True)
        resumed.repeat_before = observation if self.labels_only else self.repeat_before
        resumed.state = Consistency.UNTESTED if self.changed else self.state
        return resumed

    def close(self) -> None:
        """The campaign is ending. After a break, a dispute that can get no third answer counts as a move."""
        test = self.drift_test
        if test is not None and test.after_break and self.steady and not self.labels_only:
            test.doubt += max((dispute.weight for dispute in test.disputes.values()), default=0)
            test.disputes = {}
            self._conclude()

    def _conclude(self) -> None:
        assert self.drift_test is not None
        if self.drift_test.doubt >= _DOUBT_OF_CHANGE:
            self.state, self.drift_test = Consistency.CHANGED, None
        elif not (self.drift_test.doubt or self.drift_test.disputes):
            self.discarded = self.discarded + self.drift_test.moved * (not self.labels_only)
            self.drift_test = None

    def _turn_noisy(self, deviations: list[float]) -> None:
        kept = self.deviations if self.noisy else []
        self.deviations = [*kept, *filter(None, deviations)][-_DEVIATIONS_KEPT:]
        self.surprises = self.surprises - 1 if self.noisy else 0
        self.state, self.drift_test = Consistency.NOISY, None
