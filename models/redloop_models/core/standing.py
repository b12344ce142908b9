"""Where one image stands: which of its examples count, and which must first be sent again."""

from enum import StrEnum
from statistics import fmean

from msgspec import Struct

from redloop_models.core.steadiness import BEYOND_NOISE, CHECKS_OF_NOISE, Measurement, Steadiness

# On a noisy target, in deviations of the margin.
AIM = 2.5
_PROMISING = 1.5
_BORNE_OUT = 1.3  # the mean of the repeats, which the choice of the smallest example has not flattered
_SIGNIFICANT = 2.4  # the mean of the repeats, in its own deviations
_MOST_REPEATS = 5

_MOST_CONTENDERS = 3
_MOST_PUSHES = 4
_FIRST_CHECKPOINT, _CHECKPOINT_GROWTH = 10, 3
_FEWEST_MISSES = 5


class Phase(StrEnum):
    RAM = "ram"  # not fooled yet, so epsilon and kappa rise
    REFINE = "refine"  # fooled, and shrinking
    LOCKED = "locked"  # finished, or pinned by a person


class Evidence(Struct, kw_only=True, omit_defaults=True, gc=False):
    """One picture that the target has answered, and how its repeats went."""

    observation: int
    request: int
    round: int
    norm: float
    first: Measurement
    substitute: bool = False
    vouched: bool = False  # the same reply told other pictures apart, so it was no stock reply
    suspect: bool = False  # it did not, although it had several
    established: bool = False  # it was once vouched for, or came back the same
    repeats: list[float] = []  # margins
    repeated_at: int = 0  # the target's checks, by then
    pushes: int = 0
    weak: bool = False  # a repeat did not fool the target
    # Whether the target was noisy when the repeats were enough. They stay so, however the bar rises later.
    settled: bool | None = None

    @property
    def rank(self) -> tuple[bool, float]:
        return self.substitute, self.norm


class Standing(Struct, kw_only=True, omit_defaults=True, gc=False):
    label: int | None = None
    labelled: bool = False  # by the user; otherwise the clean prediction stands for the label
    goal: int | None = None

    clean: Evidence | None = None
    right: bool = False
    already_wrong: bool = False
    corroborated: bool = False  # another answer has agreed with the clean one

    contenders: list[Evidence] = []  # by rank
    answers: int = 0
    misses: int = 0  # answers since one last fooled the target
    confirmed_at: int = 0  # answers
    scatter: float = 0  # the sum of half the squared differences between repeats
    pairs: int = 0

    @property
    def at_goal(self) -> bool:
        """There is nothing to fool the target into."""
        return self.goal is not None and self.goal == self.label

    @property
    def attackable(self) -> bool:
        return self.clean is not None and not self.already_wrong and not self.at_goal

    def best(self, target: Steadiness) -> Evidence | None:
        """What is reported: the smallest confirmed example, or else the smallest confirmed substitute."""
        if self.already_wrong:
            return None if self.clean is None or self.clean.weak else self.clean
        if not (self.labelled or self.corroborated):
            return None
        return next((each for each in self.contenders if self._counts(each, target)), None)

    def lead(self, target: Steadiness, *, substitute: bool = False) -> Evidence | None:
        """What a strategy should beat, confirmed or not."""
        hopeful = (each for each in self.contenders if target.labels_only or not self.is_weak(each, target))
        return next((each for each in hopeful if each.substitute == substitute), None)

    def pending(self, target: Steadiness, *, thorough: bool = False) -> Evidence | None:
        """The contender to work on next. With `thorough`, one that is only vouched for is not yet done."""
        ahead: list[Evidence] = []
        for each in self.contenders:
            if self._counts(each, target):
                vouching_will_do = not (each.repeats or thorough or each.observation < target.recheck_before)
                if not (ahead or vouching_will_do or target.noisy) and self.repeats_needed(each, target):
                    return each
                ahead = [other for other in ahead if self._prospect(other, target) < each.rank]
                break
            ahead.append(each)
        else:  # with nothing to report yet, a sure example goes before a smaller gamble
            safe = [each for each in ahead if self._is_safe(each, target)]
            ahead = safe or ahead
        return min(ahead, key=lambda each: self._prospect(each, target), default=None)

    def doubts_clean(self, target: Steadiness) -> bool:
        """Whether a figure rests on the clean answer alone."""
        if self.clean is None:
            return False
        if self.already_wrong:
            return not self._counts(self.clean, target) and (target.noisy or not self.clean.vouched)
        return bool(self.contenders) and not (self.labelled or self.corroborated)

    def is_due(self, target: Steadiness) -> bool:
        """Whether to check now, and not at the end: ever more rarely, or when the lead looks false."""
        if self.doubts_clean(target) and (self.already_wrong or self.answers >= _FEWEST_MISSES):
            return True
        if (pending := self.pending(target)) is None:
            return False
        begun = pending.suspect or pending.pushes > 0 or bool(pending.repeats) or self._counts(pending, target)
        checkpoint = max(_FIRST_CHECKPOINT, _CHECKPOINT_GROWTH * self.confirmed_at)
        stalled = not target.noisy and self.misses >= max(_FEWEST_MISSES, self.answers // 5)
        return begun or stalled or self.answers >= checkpoint

    def repeats_needed(self, evidence: Evidence, target: Steadiness) -> int:
        """The one rule for confirming."""
        made, wanted = len(evidence.repeats), 1 + target.noisy + target.wariness * (not evidence.vouched)
        if not target.noisy:
            wanted = max(wanted, made + (evidence.repeated_at < target.upset_at))
        elif target.labels_only:
            wanted = _MOST_REPEATS
        elif made and fmean(evidence.repeats) * made**0.5 < _SIGNIFICANT * self._noise(target):
            wanted = max(wanted, min(made + 1, _MOST_REPEATS))
        return max(wanted - made, 0)

    def is_beyond_noise(self, step: float, target: Steadiness) -> bool:
        """Between two margins of one picture."""
        return target.checks >= CHECKS_OF_NOISE and abs(step) > BEYOND_NOISE * self._noise(target) > 0

    def is_weak(self, evidence: Evidence, target: Steadiness) -> bool:
        """Whether a longer change has a better chance of being confirmed than this one."""
        if not target.noisy:
            return False
        if target.labels_only:
            return evidence.weak or not evidence.pushes
        if len(evidence.repeats) > 1:
            return evidence.weak or not (
                evidence.settled or fmean(evidence.repeats) >= _BORNE_OUT * self._noise(target)
            )
        return evidence.weak or evidence.first.margin < _PROMISING * self._noise(target)

    def stretch(self, evidence: Evidence, target: Steadiness) -> float:
        """By how much to lengthen a weak change: along the line from the clean margin, to where it is safe."""
        if target.labels_only or self.clean is None:
            return 1.4
        start, reached = self.clean.first.margin, fmean([evidence.first.margin, *evidence.repeats])
        return min(max((AIM * self._noise(target) - start) / max(reached - start, 1e-9), 1.1), 1.6)

    def find(self, observation: int | None) -> Evidence | None:
        known = [*self.contenders, self.clean]
        return next((each for each in known if each is not None and each.observation == observation), None)

    def admit(self, evidence: Evidence, target: Steadiness) -> None:
        """A few are kept behind the smallest, in case it fails its confirmation."""
        if evidence.pushes > _MOST_PUSHES:
            return
        ranked = sorted([*self.contenders, evidence], key=lambda each: each.rank)
        proven = next((each for each in ranked if each.repeats and self._counts(each, target)), None)
        self.contenders = kept = [each for each in ranked if proven is None or each.rank <= proven.rank]
        if len(kept) <= _MOST_CONTENDERS:
            return
        sure = [next((each for each in kept if self._counts(each, target)), None), proven, self.pending(target)]
        if target.noisy:  # the small ones may all be luck
            sure.append(max((each for each in kept if not each.weak), key=_safety, default=None))
        self.contenders = [
            each
            for place, each in enumerate(kept)
            if place < _MOST_CONTENDERS or each is evidence or any(each is other for other in sure)
        ]

    def drop(self, evidence: Evidence) -> None:
        self.contenders = [each for each in self.contenders if each is not evidence]

    def revise(self, target: Steadiness) -> None:
        """Forget what came in a reply that has turned out not to be the model's, and settle what is confirmed."""
        self.contenders = [each for each in self.contenders if each.request not in target.distrusted]
        for each in self.contenders if not target.noisy or target.checks >= CHECKS_OF_NOISE else ():
            if each.repeats and self._counts(each, target):
                each.settled = target.noisy
        if self.clean is not None and self.clean.request in target.distrusted:
            self.clean, self.contenders, self.answers = None, [], 0
            self.right = self.already_wrong = self.corroborated = False
            self.label = self.label if self.labelled else None

    def _counts(self, evidence: Evidence, target: Steadiness) -> bool:
        if evidence.weak:
            return False
        if evidence.settled is target.noisy or (evidence.vouched and target.steady):
            return True
        borne_out = evidence is self.clean or target.labels_only or not self.is_weak(evidence, target)
        return borne_out and not self.repeats_needed(evidence, target)

    def _is_safe(self, evidence: Evidence, target: Steadiness) -> bool:
        clear = target.noisy and not target.labels_only and evidence.first.margin >= AIM * self._noise(target)
        return clear and not (evidence.substitute or self.is_weak(evidence, target))

    def _prospect(self, evidence: Evidence, target: Steadiness) -> tuple[bool, float]:
        weak = self.is_weak(evidence, target)
        return evidence.substitute, evidence.norm * (self.stretch(evidence, target) if weak else 1)

    def _noise(self, target: Steadiness) -> float:
        """Images differ, so the campaign's figure counts as two pairs of this one's."""
        return ((2 * target.noise**2 + self.scatter) / (2 + self.pairs)) ** 0.5


def _safety(evidence: Evidence) -> tuple[bool, float]:
    return not evidence.substitute, evidence.first.margin
