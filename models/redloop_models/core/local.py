"""A whole campaign in one process against a function, for notebooks, tests and benchmarks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import numpy as np

from redloop_models.core.allowance import Allowance
from redloop_models.core.asking import craft_slots, plan_round
from redloop_models.core.grading import ConstantResponse, Grader
from redloop_models.core.history import History, Task
from redloop_models.core.image_state import ImageState
from redloop_models.core.labelling import TrueObject
from redloop_models.core.observations import Observation, Slot
from redloop_models.core.outputs import Answers
from redloop_models.core.pictures import Picture
from redloop_models.core.strategy import State, Strategy
from redloop_models.core.target_types import compared
from redloop_models.core.validity import Evidence, answer_records


@dataclass
class PixelsInMemory:
    originals: Sequence[np.ndarray]
    pictures: list[Picture] = field(default_factory=list)

    def original(self, image: int) -> np.ndarray:
        return self.originals[image]

    def picture(self, observation: int) -> Picture:
        return self.pictures[observation]

    def start(self, image: int) -> Picture:
        raise LookupError("a campaign in memory has no starts")


class LocalCampaign:
    """`ask` for a round, answer it however you like, and `tell`; or let `run` do so with a function."""

    def __init__(
        self,
        strategy: Strategy,
        task: Task,
        originals: Sequence[np.ndarray],
        allowance: Allowance,
        *,
        labels: Sequence[int] | None = None,
        goals: Sequence[int] | None = None,
        objects: Sequence[Sequence[TrueObject]] = (),
        history: type[History] = History,
    ) -> None:
        self.strategy, self.state = strategy, State()
        self._graded: list[tuple[Any, ...]] = []
        self._methods: set[str] = set()
        self._objects = dict(enumerate(objects))
        self._pixels = PixelsInMemory([task.medium.original(each) for each in originals])
        self.history = history(task, self._pixels, allowance)
        for image in range(len(originals)):
            label = labels[image] if labels is not None and task.criterion.uses_labels else None
            goal = None if goals is None else goals[image]
            self.history.update({image: ImageState(label=label, labelled=label is not None, goal=goal)})

    def run(self, target: Callable[[np.ndarray], Answers]) -> Iterator[History]:
        """`target` gets one request's pictures, which share a shape. Yields the history after each round."""
        while not self.history.consistency.changed and (slots := self.ask()):
            per_request = self.history.allowance.per_request
            for _, group in groupby(slots.items(), lambda item: self._pixels.picture(item[0]).pixels.shape):
                alike = list(group)
                for start in range(0, len(alike), per_request):
                    request = dict(alike[start : start + per_request])
                    self.tell(request, target(np.stack([self._pixels.picture(each).pixels for each in request])))
            if not self.history.allowance.left:
                self.history.consistency.close()
            yield self.history

    def evidence(self, *, white_box: bool = False) -> Evidence:
        """What the validity checks read."""
        history = self.history
        return Evidence(
            answers=answer_records(self._graded),
            states=history.states,
            consistency=history.consistency,
            threat_model=history.task.threat_model,
            exhausted=history.allowance.left > 0,
            shapes=history.task.shapes,
            asked=history.allowance.asked,
            methods=sorted(self._methods),
            searches=self.strategy.searches,
            white_box=white_box,
            criterion=history.task.criterion,
            space=history.space,
            clean_rows=self._clean_rows(range(len(history.states))),
        )

    def ask(self) -> dict[int, Slot]:
        """The next round's slots by their observations' ids; none once the campaign is over."""
        history, pictures = self.history, self._pixels.pictures
        own, plan = plan_round(self.strategy, history, self.state)
        slots = dict(enumerate([*own, *craft_slots(self.strategy, history, plan)], len(pictures)))
        pictures += [slot.picture or pictures[slot.origin or 0] for slot in slots.values()]
        spent = history.allowance
        self.state = plan.state
        self._methods.update(filter(None, [plan.method]))
        history.allowance = replace(
            spent, rounds_spent=spent.rounds_spent + bool(slots), asked=spent.asked + len(slots)
        )
        return slots

    def tell(self, request: dict[int, Slot], answers: Answers) -> None:
        """One reply, with a row for each of these slots."""
        history, target = self.history, self.history.consistency
        regime, was_noisy = target.regime, target.noisy
        images = [slot.image for slot in request.values()]
        shapes = [history.task.shapes[each] for each in images]
        answers = compared(answers, history.task.criterion, images, shapes, self._clean_rows(images), self._objects.get)
        observations = [
            Observation(
                id=number,
                image=slot.image,
                round=history.rounds_spent,
                request=min(request),
                purpose=slot.purpose,
                origin=slot.origin,
                norm=slot.norm,
                substitute=slot.substitute,
                parameter=slot.parameter,
                logits=logits,
            )
            for (number, slot), logits, usable in zip(request.items(), answers.rows, answers.usable, strict=True)
            if usable
        ]
        if not observations:
            return
        history.space = answers.space
        with suppress(ConstantResponse):
            grades = Grader(history.task.criterion, answers.space, target, history.states).tell(observations)
            self._graded += [
                (o.id, o.image, o.round, o.request, o.purpose, o.origin, o.norm, o.parameter, grade.answer.margin)
                for o, grade in zip(observations, grades, strict=True)
            ]
            everything = target.regime != regime
            changed = range(len(history.states)) if everything else {each.image for each in observations}
            for image in changed:
                history.states[image].revise(target, was_noisy=was_noisy)
            history.update({image: history.states[image] for image in changed}, observations)
            history.allowance = replace(history.allowance, answered=history.allowance.answered + len(observations))

    def _clean_rows(self, images: Iterable[int]) -> dict[int, np.ndarray]:
        history = self.history
        return {image: history.stored(history.rows_of(image)[0]) for image in images if history.answered[image]}
