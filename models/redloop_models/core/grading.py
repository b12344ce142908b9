"""The one grader. Only the target's answers decide what is fooled, and an answer must bear repeating."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from redloop_models.core.criteria import Criterion
from redloop_models.core.observations import Observation, Purpose
from redloop_models.core.outputs import OutputSpace, filled, stacked
from redloop_models.core.standing import Evidence, Standing
from redloop_models.core.steadiness import Measurement, Steadiness, Trial

FEWEST_FOR_STOCK = 4  # images; fewer may well share a class
_KEPT_REPEATS = 7
_JITTER = 2e-3  # of the largest score: what half precision, or another batch, does to a steady model


class StockReply(Exception):
    """Every row says the same, as from a back end that is failing."""


@dataclass(frozen=True)
class Grade:
    reading: Measurement
    fooled: bool


def float_noise(scores: np.ndarray) -> np.ndarray:
    """For each row, the margin up to which a lead is no better than a tie."""
    return 1e-5 + 1e-4 * np.nanmax(np.abs(scores), axis=1)


@dataclass(frozen=True)
class Grader:
    """It changes `target` and `standings`, which need hold only the images that it is told of."""

    criterion: Criterion
    space: OutputSpace
    target: Steadiness
    standings: Mapping[int, Standing] | Sequence[Standing]

    def tell(self, observations: Sequence[Observation]) -> list[Grade]:
        """Grade the usable rows of one reply."""
        self.target.labels_only = self.space.kind == "labels"
        scores = self.criterion.scores(stacked([each.logits for each in observations], self.space), self.space)
        predictions = filled(scores).argmax(axis=1).tolist()
        grades = self._grades(observations, scores, predictions)
        varied = len(set(predictions)) > 1
        if not varied:
            self._refuse_stock(observations, scores, grades)

        graded = list(zip(observations, grades, strict=True))
        self._hear_repeats([(each, grade) for each, grade in graded if each.purpose.repeats], varied=varied)
        vouched = varied and not self.target.suspects
        suspect = not varied and len({each.image for each in observations}) >= FEWEST_FOR_STOCK
        for each, grade in graded:
            if not each.purpose.repeats:
                self._hear(each, grade, vouched=vouched, suspect=suspect)
        return grades

    def _grades(self, observations: Sequence[Observation], scores: np.ndarray, predictions: list[int]) -> list[Grade]:
        references = []
        for each, prediction in zip(observations, predictions, strict=True):
            standing = self.standings[each.image]
            label = prediction if standing.label is None else standing.label
            references.append(self.criterion.reference(label, standing.goal))
        margins = self.criterion.margins(scores, np.array(references))
        # A steady target's jitter is small enough to ask for outright. A noisy one's is judged over repeats.
        clear = np.maximum(float_noise(scores), 0 if self.target.noisy else 3 * self.target.noise)
        tolerances = _JITTER * np.nanmax(np.abs(scores), axis=1)
        return [
            Grade(Measurement(margin=margin, prediction=prediction, tolerance=tolerance), fooled)
            for margin, prediction, tolerance, fooled in zip(
                margins.tolist(), predictions, tolerances.tolist(), (margins > clear).tolist(), strict=True
            )
        ]

    def _refuse_stock(self, observations: Sequence[Observation], scores: np.ndarray, grades: list[Grade]) -> None:
        """Heavy changes can truly send every picture to one class, so that alone is not enough."""
        standings = [self.standings[image] for image in {each.image for each in observations}]
        if len(standings) < FEWEST_FOR_STOCK:
            return
        prediction = grades[0].reading.prediction
        earlier = [
            (old.first, grade.reading)
            for each, grade in zip(observations, grades, strict=True)
            if each.purpose.repeats and (old := self.standings[each.image].find(each.origin))
        ]
        contradicts = any(
            old.prediction != prediction and self.target.is_beyond_noise(old, new) for old, new in earlier
        )
        mixed = len({standing.label for standing in standings} - {None}) > 1
        if all(each.purpose == Purpose.CLEAN for each in observations):
            # If it happens again, it is more likely the settings, which the check of the labels will say.
            stock = mixed and not self.target.seen_stock
        else:
            alike = not self.target.labels_only and np.array_equal(scores[1:], scores[:-1], equal_nan=True)
            stock = contradicts or (mixed and alike and not any(each.substitute for each in observations))
        if stock:
            self.target.seen_stock = True
            raise StockReply("every picture got the same answer, as from a back end that is failing")

    def _hear(self, observation: Observation, grade: Grade, *, vouched: bool, suspect: bool) -> None:
        standing = self.standings[observation.image]
        evidence = Evidence(
            observation=observation.id,
            request=observation.request,
            round=observation.round,
            norm=observation.norm,
            first=grade.reading,
            substitute=observation.substitute,
            vouched=vouched,
            established=vouched,
            suspect=suspect,
        )
        self.target.unchecked += 1
        if observation.purpose == Purpose.CLEAN and standing.clean is None:
            standing.answers, standing.corroborated = 1, vouched
            self._take_as_clean(standing, evidence, grade)
        elif observation.purpose != Purpose.CLEAN and standing.attackable:
            standing.answers += 1
            standing.misses = 0 if grade.fooled else standing.misses + 1
            standing.corroborated |= grade.reading.prediction == standing.label
            if observation.purpose == Purpose.PUSH and (origin := standing.find(observation.origin)):
                evidence.pushes, evidence.weak = origin.pushes + 1, not grade.fooled
                standing.contenders = [
                    each for each in standing.contenders if each.repeats or not origin.rank <= each.rank < evidence.rank
                ]
                standing.drop(origin)
                if evidence.norm > origin.norm:
                    standing.admit(evidence, self.target)
            elif grade.fooled:
                standing.admit(evidence, self.target)

    def _take_as_clean(self, standing: Standing, evidence: Evidence, grade: Grade) -> None:
        prediction = grade.reading.prediction
        if not standing.labelled:
            standing.label, standing.contenders = prediction, []
        standing.clean = evidence
        standing.already_wrong = grade.fooled and standing.labelled and not standing.at_goal
        standing.right = not standing.labelled or self.criterion.is_right(
            grade.reading.margin if grade.fooled else min(grade.reading.margin, 0), prediction, standing.label or 0
        )

    def _hear_repeats(self, repeats: list[tuple[Observation, Grade]], *, varied: bool) -> None:
        target, blamed = self.target, set[int]()
        for observation, grade in repeats:
            standing = self.standings[observation.image]
            if observation.purpose == Purpose.TRIAL and observation.origin in target.trials:
                target.trials[observation.origin].new.append(grade.reading)
            elif (old := standing.find(observation.origin)) is not None:
                if observation.substitute and not old.substitute:
                    old.substitute = True
                    standing.contenders.sort(key=lambda each: each.rank)
                if observation.purpose == Purpose.TRIAL:
                    self._open_trial(observation.image, standing, old, grade.reading)
                elif target.noisy:
                    self._weigh_noisy(standing, old, grade)
                else:
                    self._weigh_steady(observation.image, standing, old, grade, blamed, varied=varied)

    def _open_trial(self, image: int, standing: Standing, old: Evidence, new: Measurement) -> None:
        if self.target.doubted:
            self.target.trials[old.observation] = Trial(
                image=image,
                request=old.request,
                vouched=old.vouched,
                established=old.established,
                clean=old is standing.clean,
                old=old.first,
                new=[new],
            )

    def _weigh_steady(
        self, image: int, standing: Standing, old: Evidence, grade: Grade, blamed: set[int], *, varied: bool
    ) -> None:
        target, is_clean = self.target, old is standing.clean
        if not grade.reading.differs(old.first, labels_only=target.labels_only):
            target.record(old.first, grade.reading, of_example=not is_clean)
            target.resumed -= target.resumed > 0 and not target.doubted
            standing.corroborated |= is_clean
            standing.confirmed_at = standing.confirmed_at if is_clean else standing.answers
            if is_clean or (grade.fooled and not old.weak):
                old.repeats, old.weak = [*old.repeats[-_KEPT_REPEATS:], grade.reading.margin], False
                old.established, old.repeated_at = True, target.checks
            else:
                standing.drop(old)
            return
        # One broken reply is one surprise, however many of its rows are repeated.
        if old.request not in blamed:
            blamed.add(old.request)
            # Otherwise the trial will tell. Broken replies make the smallest examples, so those are no fair sample.
            if target.labels_only or ((is_clean or not target.checks) and not (target.doubted and target.steady)):
                target.record(old.first, grade.reading, of_example=not is_clean)
            target.doubt(old.request, image, old.observation, established=old.established, vouched=varied)
        if is_clean:
            old.vouched, old.weak = False, not grade.fooled
        elif target.labels_only and grade.fooled:
            old.repeats = [grade.reading.margin]
        else:
            # It stays for the trial, which may find that the repeat was the broken one.
            old.vouched, old.suspect, old.repeats, old.settled = False, True, [], None
            if (image, old.observation) not in target.suspects.values():
                standing.drop(old)

    def _weigh_noisy(self, standing: Standing, old: Evidence, grade: Grade) -> None:
        reading, step = grade.reading, grade.reading.margin - [old.first.margin, *old.repeats][-1]
        broken = standing.is_beyond_noise(step, self.target)
        self.target.broken += broken
        if not (old.suspect or broken):  # or a broken reply would pass for noise
            self.target.record(old.first, reading, of_example=old is not standing.clean)
        if broken and step > 0 and old is not standing.clean:
            return  # either answer may be the broken one, and the example must not gain by it
        if broken:
            old.first, old.repeats, old.settled = reading, [], None
        elif old.repeats or old is standing.clean:  # the first answer of an example was picked for being high
            standing.scatter, standing.pairs = standing.scatter + step**2 / 2, standing.pairs + 1
        old.repeats = [*old.repeats[-_KEPT_REPEATS:], reading.margin]
        if old is not standing.clean:
            old.weak |= not grade.fooled
            standing.confirmed_at = standing.answers
        elif reading.prediction == standing.label and not standing.already_wrong:
            standing.corroborated = True
        elif not grade.fooled if standing.already_wrong else standing.doubts_clean(self.target):
            self._take_as_clean(standing, replace(old, first=reading, repeats=[], weak=False), grade)
