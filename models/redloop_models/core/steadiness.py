"""Whether a target gives the same answer to the same picture, and whether it is still the same target."""

import math
from copy import copy
from statistics import median
from typing import Self

from msgspec import Struct

_REMEMBERED = 64
_LEAST_SURPRISES = 2
_NOISY_SHARE = 0.3, 0.1  # of the checks: with scores, where noise shows in nearly all, and with labels only
_OFTEN_BROKEN = 5
_EXAMPLE_CHECKS_OF_LABELS = 6  # only near the boundary does noise show in a label, and there about half the time
BEYOND_NOISE = 8  # deviations
CHECKS_OF_NOISE = 8  # before its size is trusted


class Measurement(Struct, kw_only=True, omit_defaults=True, gc=False):
    """An answer, in brief."""

    margin: float
    prediction: int
    tolerance: float = 0  # the most that a steady target's arithmetic moves the margin

    def differs(self, other: "Measurement", *, labels_only: bool) -> bool:
        if labels_only:
            return self.prediction != other.prediction
        return abs(self.margin - other.margin) > max(self.tolerance, other.tolerance)


class Trial(Struct, kw_only=True, omit_defaults=True, gc=False):
    """An old picture's answer, and its two new ones. If only the old one is apart, noise is not the cause."""

    image: int
    request: int
    vouched: bool
    established: bool = False  # the old answer was vouched for or repeated
    clean: bool = False
    old: Measurement
    new: list[Measurement] = []


class Steadiness(Struct, kw_only=True, omit_defaults=True, gc=False):
    labels_only: bool = False
    checks: int = 0  # pairs of answers to one picture
    example_checks: int = 0
    surprises: int = 0  # pairs that differed
    deviations: list[float] = []
    unchecked: int = 0  # answers since the last check

    doubted: bool = False  # until a trial has ended
    resumed: int = 0  # repeats that must still agree, after a break
    suspects: dict[int, tuple[int, int]] = {}  # by request: an image and its observation, whose repeat differed
    upsets: int = 0  # how many established answers have differed, since the doubt began
    trials: dict[int, Trial] = {}  # by observation
    accused: list[int] = []  # requests whose answers a first trial found moved, until a second has ended
    struck: bool = False  # one trial has pointed to a new model

    distrusted: list[int] = []  # requests whose reply was not the model's
    seen_stock: bool = False
    broken: int = 0  # replies that were found so
    upset_at: int = 0  # checks, when an established answer last failed
    recheck_before: int = 0  # examples before this observation are repeated, as when a submission scored worse
    changed: bool = False

    @property
    def noisy(self) -> bool:
        # A label shows no noise away from the boundary, so the repeats of safe examples must not outvote the rest.
        checks = min(self.checks, _REMEMBERED) if self.labels_only else self.checks
        return self.surprises >= max(_LEAST_SURPRISES, _NOISY_SHARE[self.labels_only] * checks)

    @property
    def steady(self) -> bool:
        enough = self.example_checks >= _EXAMPLE_CHECKS_OF_LABELS if self.labels_only else self.checks > self.surprises
        return enough and not self.noisy

    @property
    def wariness(self) -> int:
        """How many more repeats an example needs, since its answer and a repeat may both have been broken."""
        return (self.broken > 0) + (self.broken >= _OFTEN_BROKEN)

    @property
    def noise(self) -> float:
        """The standard deviation of a margin. By the median, which a few broken replies do not move."""
        if self.labels_only or not self.deviations or not (self.noisy or self.steady):
            return 0.0
        return 1.05 * median(self.deviations)

    @property
    def regime(self) -> tuple[int, ...]:
        """When this changes, any image's standing may."""
        return self.noisy, self.steady, self.wariness, self.upset_at, self.recheck_before, len(self.distrusted)

    @property
    def _is_exact(self) -> bool:
        """Its scores have come back the same."""
        return self.steady and not self.labels_only

    def is_beyond_noise(self, old: Measurement, new: Measurement) -> bool:
        return not self.noisy or abs(new.margin - old.margin) > BEYOND_NOISE * self.noise > 0

    def record(self, old: Measurement, new: Measurement, *, of_example: bool) -> None:
        self.checks, self.unchecked = self.checks + 1, 0
        self.example_checks += of_example
        self.surprises += new.differs(old, labels_only=self.labels_only)
        self.deviations = [*self.deviations[1 - _REMEMBERED :], abs(new.margin - old.margin)]

    def doubt(self, request: int, image: int, observation: int, *, established: bool, vouched: bool) -> None:
        """A repeat has differed from its old answer. `vouched` is about the new one."""
        self.doubted, self.upsets = True, self.upsets + established
        if established:  # it may be the only sign of a new model
            self.upset_at = self.checks
        if len(self.suspects) < 2:
            self.suspects.setdefault(request, (image, observation))
        self.changed |= bool(self.resumed) and vouched and self.checks > 2 and self._is_exact and self.upsets > 1

    def resuming(self) -> Self:
        """After a break, the model behind the address may be another."""
        fresh = copy(self)
        fresh._forget_doubt()
        fresh.changed, fresh.doubted = False, self.noisy or self.doubted or self.changed
        fresh.resumed = 4 if self.labels_only else 2
        if self.labels_only:  # a few labels cannot vouch for the model, so each example must hold again
            fresh.upset_at = self.checks + 1
        return fresh

    def close(self) -> None:
        """The campaign is ending, so a doubt that is still open will get no trial."""
        self.changed |= self._is_exact and not self.broken and self.upsets > (0 if self.resumed else 1)

    def end_trial(self, pictures: int) -> None:
        """Once so many pictures have both their answers."""
        ended = [trial for trial in self.trials.values() if len(trial.new) > 1]
        if not self.doubted or len(ended) < pictures:
            return
        moved = [trial for trial in ended if trial.new[0].differs(trial.old, labels_only=self.labels_only)]
        varies = any(trial.new[0].differs(trial.new[1], labels_only=self.labels_only) for trial in ended)
        settled = True
        if self.noisy or varies:
            spread = max(self.noise, *(abs(trial.new[0].margin - trial.new[1].margin) for trial in ended))
            shift = median(abs(trial.new[0].margin - trial.old.margin) for trial in ended)
            self.changed = (
                bool(self.resumed) and self.noisy and not self.labels_only and shift > BEYOND_NOISE * spread > 0
            )
        else:
            settled = self._judge(ended, moved)
        self.broken += varies and self._is_exact and self.checks >= CHECKS_OF_NOISE
        for trial in ended:
            self.record(trial.new[0], trial.new[1], of_example=False)
        if settled:
            # After a break, some old answer must hold before the model passes for the same.
            self.resumed = 0 if len(moved) < len(ended) or varies or self.noisy else self.resumed
            self._forget_doubt()
        self.suspects, self.trials = {}, {}

    def _judge(self, ended: list[Trial], moved: list[Trial]) -> bool:
        """Whether that settles it. Broken replies can mislead one trial, so a new model must show in two."""
        # An example that nothing has borne out is no witness: a broken reply may be why it was kept.
        witnesses = [trial for trial in moved if trial.established or trial.clean]
        if not self.labels_only:  # a new model moves few labels, but every score from before it
            held = (0 if trial.clean else trial.request for trial in ended if trial not in moved)
            held_from = min(held, default=math.inf)
            witnesses = [trial for trial in witnesses if trial.request < held_from]
        telling = (trial.established or self.resumed or trial.request not in self.accused for trial in witnesses)
        if self.struck and any(telling):
            self.changed = True
            return True
        is_second = bool(self.accused)
        self.accused = sorted({*self.accused, *(trial.request for trial in moved)})
        if witnesses and not is_second:
            self.struck, self.upsets = True, self.upsets + sum(trial.established for trial in witnesses)
            return False
        kept = {trial.request for trial in moved if self.labels_only and trial.vouched}
        self.distrusted += [request for request in self.accused if request not in kept]
        self.broken += bool(self.accused or self.suspects)
        self.struck &= self.labels_only
        return True

    def _forget_doubt(self) -> None:
        self.doubted, self.upsets = False, 0
        self.suspects, self.trials, self.accused = {}, {}, []
