"""The students and surrogates as one weighted model of the target."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from redloop_models.core.strategy import State
from redloop_models.devices import in_chunks
from redloop_models.strategies.learned.memory import Memory, TensorCache
from redloop_models.strategies.learned.model.students import Design, Weights, with_classes
from redloop_models.surrogates import Surrogate
from redloop_models.surrogates.ensemble import Ensemble


@dataclass
class Student:
    design: Design
    weights: Weights  # as training left them
    average: Weights  # what predicts
    share: float


@dataclass
class Guest:
    """A frozen surrogate."""

    surrogate: Surrogate
    head: Tensor  # K x F, with its share multiplied in


class Committee:
    def __init__(self, memory: Memory, state: State, designs: Sequence[Design], generator: torch.Generator) -> None:
        """Members that `state` does not hold start afresh, so effort and surrogates may change mid-campaign."""
        self._memory, self._classes, self._device = memory, memory.history.scores([0]).shape[1], memory.device
        self.students = [self._student(state, number, design, generator) for number, design in enumerate(designs)]
        self.guests = [self._guest(state, surrogate) for surrogate in memory.surrogates]

    def state(self) -> State:
        state: State = {}
        for number, student in enumerate(self.students):
            state |= prefixed(f"student{number}.weights", student.weights)
            state |= prefixed(f"student{number}.average", student.average)
            state[f"student{number}.share"] = torch.tensor(student.share)
        for guest in self.guests:
            state |= prefixed(_key(guest.surrogate), {"head": guest.head.bfloat16()})
        return state

    def __call__(self, images: Tensor) -> Tensor:
        logits = images.new_zeros(len(images), self._classes)
        standard = self._memory.standardise(images)
        for student in self.students:
            if student.share:
                logits = logits + student.share * student.design(student.average, standard)
        if guests := [guest for guest in self.guests if guest.head.any()]:
            logits = logits + Ensemble([guest.surrogate for guest in guests], [guest.head for guest in guests])(images)
        return logits

    def inputs(self, rows: Tensor) -> Tensor:
        """Rows of the history as students take them."""
        return self._memory.standardise(self._memory.candidates[rows])

    def features(self, guest: Guest, rows: Tensor) -> Tensor:
        return self._memory.features[guest.surrogate.name][rows]

    def recall_student(self, student: Student, rows: Tensor, valid: Tensor) -> Tensor:
        """Its logits for N x T rows of the history."""
        wanted = rows[valid]
        parts = in_chunks(
            lambda part: student.design(student.average, self.inputs(wanted[part])), len(wanted), self._memory.chunk
        )
        logits = torch.zeros(*rows.shape, self._classes, device=self._device)
        logits[valid.to(self._device)] = torch.cat(parts)
        return logits

    def predicted(self, rows: Tensor) -> Tensor:
        """The logits of the committee as it was saved, for rows of the history. Each is computed once."""

        def compute(numbers: list[int]) -> Tensor:
            wanted = torch.tensor(numbers)[None]
            valid = torch.ones_like(wanted, dtype=torch.bool)
            by_student = [self.recall_student(each, wanted, valid) if each.share else None for each in self.students]
            return self.recall(wanted, by_student)[0]

        # Any training changes the heads.
        edition = tuple(float(student.average["head"].sum()) for student in self.students)
        if edition not in self._memory.predictions:
            self._memory.predictions = {edition: TensorCache(compute, [self._classes], self._device)}
        return self._memory.predictions[edition][rows]

    def recall(self, rows: Tensor, by_student: Sequence[Tensor | None]) -> Tensor:
        """The committee's logits for N x T rows of the history, given the students'."""
        logits = torch.zeros(*rows.shape, self._classes, device=self._device)
        for student, own in zip(self.students, by_student, strict=True):
            if own is not None:
                logits += student.share * own
        for guest in self.guests:
            logits += self.features(guest, rows) @ guest.head.T
        return logits

    def _student(self, state: State, number: int, design: Design, generator: torch.Generator) -> Student:
        weights = within(state, f"student{number}.weights", self._device)
        if not weights:
            initial = design.initial(self._memory.shape[0], generator)
            weights = {name: weight.to(self._device) for name, weight in initial.items()}
        weights = with_classes(weights, self._classes, generator)
        average = within(state, f"student{number}.average", self._device) or dict(weights)
        average["head"] = torch.cat([average["head"], weights["head"][len(average["head"]) :]])
        return Student(design, weights, average, float(state.get(f"student{number}.share", 0)))

    def _guest(self, state: State, surrogate: Surrogate) -> Guest:
        width, saved = surrogate.head.in_features, within(state, _key(surrogate), torch.device("cpu"))
        head = torch.zeros(self._classes, width)
        if saved:
            head[: len(saved["head"])] = saved["head"]
        return Guest(surrogate, head.to(self._device))


def _key(surrogate: Surrogate) -> str:
    return f"surrogate[{surrogate.name}]"


def prefixed(prefix: str, tensors: dict[str, Tensor]) -> State:
    """Entries of a state."""
    return {f"{prefix}.{name}": tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}


def within(state: State, prefix: str, device: torch.device) -> dict[str, Tensor]:
    """What `prefixed` stored, by name. safetensors keeps no order, and the order decides float sums."""
    names = sorted(name for name in state if name.startswith(f"{prefix}."))
    return {name.removeprefix(f"{prefix}."): state[name].to(device) for name in names}
