"""Whether a target gives the same answer to the same picture, and whether it is still the same target."""

from statistics import median
from typing import Self

from pydantic import BaseModel

_REMEMBERED = 64
_LEAST_SURPRISES, _NOISY_SHARE = 2, 0.1
_EXAMPLE_CHECKS_OF_LABELS = 6  # only near the boundary does noise show in a label, and there about half the time
_BEYOND_NOISE = 8  # deviations


class Measurement(BaseModel):
    """An answer, in brief."""

    margin: float
    prediction: int
    tolerance: float = 0  # the most that a steady target's arithmetic moves the margin

    def differs(self, other: "Measurement", *, labels_only: bool) -> bool:
        if labels_only:
            return self.prediction != other.prediction
        return abs(self.margin - other.margin) > max(self.tolerance, other.tolerance)


class Trial(BaseModel):
    """An old picture's answer, and its two new ones. If only the old one is apart, noise is not the cause."""

    image: int
    request: int
    vouched: bool
    old: Measurement
    new: list[Measurement] = []


class Steadiness(BaseModel):
    labels_only: bool = False
    checks: int = 0  # pairs of answers to one picture
    example_checks: int = 0
    surprises: int = 0  # pairs that differed
    deviations: list[float] = []
    unchecked: int = 0  # answers since the last check

    doubted: bool = False  # until a trial has ended
    resumed: int = 0  # repeats that must still agree, after a break
    suspects: dict[int, tuple[int, int]] = {}  # by request: an image and its observation, whose repeat differed
    trials: dict[int, Trial] = {}  # by observation

    distrusted: list[int] = []  # requests whose reply was not the model's
    seen_stock: bool = False
    recheck_before: int = 0  # examples before this observation are repeated, as when a submission scored worse
    changed: bool = False

    @property
    def noisy(self) -> bool:
        # A label shows no noise away from the boundary, so the repeats of safe examples must not outvote the rest.
        checks = min(self.checks, _REMEMBERED) if self.labels_only else self.checks
        return self.surprises >= max(_LEAST_SURPRISES, _NOISY_SHARE * checks)

    @property
    def steady(self) -> bool:
        enough = self.example_checks >= _EXAMPLE_CHECKS_OF_LABELS if self.labels_only else self.checks > self.surprises
        return enough and not self.noisy

    @property
    def noise(self) -> float:
        """The standard deviation of a margin. By the median, which a few broken replies do not move."""
        if self.labels_only or not self.deviations or not (self.noisy or self.steady):
            return 0.0
        return 1.05 * median(self.deviations)

    @property
    def regime(self) -> tuple[bool, bool, int, int]:
        """When this changes, any image's standing may."""
        return self.noisy, self.steady, self.recheck_before, len(self.distrusted)

    @property
    def _is_exact(self) -> bool:
        """Its scores have come back the same."""
        return self.steady and not self.labels_only

    def is_beyond_noise(self, old: Measurement, new: Measurement) -> bool:
        return not self.noisy or abs(new.margin - old.margin) > _BEYOND_NOISE * self.noise > 0

    def record(self, old: Measurement, new: Measurement, *, of_example: bool) -> None:
        self.checks, self.unchecked = self.checks + 1, 0
        self.example_checks += of_example
        self.surprises += new.differs(old, labels_only=self.labels_only)
        self.deviations = [*self.deviations[1 - _REMEMBERED :], abs(new.margin - old.margin)]

    def doubt(self, request: int, image: int, observation: int) -> None:
        self.doubted = True
        if len(self.suspects) < 2:
            self.suspects.setdefault(request, (image, observation))
        self.changed |= bool(self.resumed) and self.checks > 2 and self._is_exact and len(self.suspects) > 1

    def resuming(self) -> Self:
        """After a break, the model behind the address may be another."""
        fresh = {"changed": False, "trials": {}, "suspects": {}, "doubted": self.noisy or self.doubted or self.changed}
        return self.model_copy(update=fresh | {"resumed": 4 if self.labels_only else 2})

    def close(self) -> None:
        """The campaign is ending, so a doubt that is still open will get no trial."""
        self.changed |= self._is_exact and len(self.suspects) > (0 if self.resumed else 1)

    def end_trial(self, pictures: int) -> None:
        """Once so many pictures have both their answers."""
        ended = [trial for trial in self.trials.values() if len(trial.new) > 1]
        if not self.doubted or len(ended) < pictures:
            return
        moved = [trial for trial in ended if trial.new[0].differs(trial.old, labels_only=self.labels_only)]
        varies = any(trial.new[0].differs(trial.new[1], labels_only=self.labels_only) for trial in ended)
        if self.noisy or varies:
            spread = max(self.noise, *(abs(trial.new[0].margin - trial.new[1].margin) for trial in ended))
            shift = median(abs(trial.new[0].margin - trial.old.margin) for trial in ended)
            self.changed = (
                bool(self.resumed) and self.noisy and not self.labels_only and shift > _BEYOND_NOISE * spread > 0
            )
        elif len({trial.request for trial in moved}) > 1 or (self.resumed and len(moved) > self.labels_only):
            self.changed = True
        else:
            self.distrusted += {trial.request for trial in moved if not (self.labels_only and trial.vouched)}
        for trial in ended:
            self.record(trial.new[0], trial.new[1], of_example=False)
        self.doubted, self.resumed, self.suspects, self.trials = False, 0, {}, {}
