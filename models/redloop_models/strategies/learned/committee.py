"""The students and surrogates as one weighted model of the target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from redloop_models.devices import chunk_size, in_chunks, mixed_precision
from redloop_models.solvers.diversity import apply_views, draw_views
from redloop_models.strategies.history import History
from redloop_models.strategies.interface import State
from redloop_models.strategies.learned.students import DESIGNS, Design, Standardiser, Weights, with_classes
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
    features: Tensor  # of the history's first rows, in float16 on the CPU: each is computed once
    head: Tensor  # K x F, with its share multiplied in


class Committee:
    def __init__(
        self,
        history: History,
        state: State,
        surrogates: Sequence[Surrogate],
        students: int,
        device: torch.device,
        generator: torch.Generator,
    ) -> None:
        """Members that `state` does not hold start afresh, so effort and surrogates may change mid-campaign."""
        self._candidates, self._classes, self._device = history.candidates, history.logits.shape[1], device
        self._standardise = Standardiser(history.originals, device)
        self.students = [self._student(state, number, generator) for number in range(students)]
        self.guests = [self._guest(state, surrogate) for surrogate in surrogates]

    def state(self) -> State:
        state: State = {}
        for number, student in enumerate(self.students):
            state |= prefixed(f"student{number}.weights", student.weights)
            state |= prefixed(f"student{number}.average", student.average)
            state[f"student{number}.share"] = torch.tensor(student.share)
        for guest in self.guests:
            state |= prefixed(_key(guest.surrogate), {"features": guest.features, "head": guest.head.bfloat16()})
        return state

    def __call__(self, images: Tensor, views: torch.Generator | None = None) -> Tensor:
        """Logits. With `views`, the surrogates' gradients are taken through random views, which transfer better."""
        logits = images.new_zeros(len(images), self._classes)
        standard = self._standardise(images)
        for student in self.students:
            if student.share:
                logits = logits + student.share * student.design(student.average, standard)
        if guests := [guest for guest in self.guests if guest.head.any()]:
            ensemble = Ensemble([guest.surrogate for guest in guests], [guest.head for guest in guests])
            if views is None:
                return logits + ensemble(images)
            moved = apply_views(images, draw_views(len(images), 1, views).to(images.device))
            with mixed_precision(images.device):  # too coarse for a margin, but not for a direction
                viewed = ensemble(moved)
            return logits + ensemble(images.detach()) + viewed - viewed.detach()
        return logits

    @property
    def chunk(self) -> int:
        """How many images to pass at once."""
        sizes = [self._candidates.shape[2:], *(guest.surrogate.size for guest in self.guests)]
        return chunk_size(self._device, 4 * max(height * width for height, width in sizes))

    def inputs(self, rows: Tensor) -> Tensor:
        """Rows of the history as students take them."""
        return self._standardise(self._candidates[rows].to(self._device))

    def extend_features(self, progress: Callable[[float], None]) -> None:
        for guest in self.guests:
            fresh = self._candidates[len(guest.features) :]
            parts = [guest.features]
            for start in range(0, len(fresh), self.chunk):
                progress(start / len(fresh))
                features = guest.surrogate.features(fresh[start : start + self.chunk].to(self._device))
                parts.append(features.half().nan_to_num(0, 0, 0).cpu())
            guest.features = torch.cat(parts)

    def features(self, guest: Guest, rows: Tensor) -> Tensor:
        return guest.features[rows].to(self._device, torch.float32)

    def recall_student(self, student: Student, rows: Tensor, valid: Tensor) -> Tensor:
        """Its logits for N x T rows of the history."""
        wanted = rows[valid]
        parts = in_chunks(
            lambda part: student.design(student.average, self.inputs(wanted[part])), len(wanted), self.chunk
        )
        logits = torch.zeros(*rows.shape, self._classes, device=self._device)
        logits[valid.to(self._device)] = torch.cat(parts)
        return logits

    def recall(self, rows: Tensor, valid: Tensor, by_student: Sequence[Tensor] = ()) -> Tensor:
        """The committee's logits for N x T rows of the history, from `by_student` if that is at hand."""
        logits = torch.zeros(*rows.shape, self._classes, device=self._device)
        for number, student in enumerate(self.students):
            if student.share:
                logits += student.share * (
                    by_student[number] if by_student else self.recall_student(student, rows, valid)
                )
        for guest in self.guests:
            logits += self.features(guest, rows) @ guest.head.T
        return logits

    def _student(self, state: State, number: int, generator: torch.Generator) -> Student:
        design = DESIGNS[number % len(DESIGNS)]
        weights = within(state, f"student{number}.weights", self._device)
        if not weights:
            initial = design.initial(self._candidates.shape[1], generator)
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
        return Guest(surrogate, saved.get("features", torch.zeros(0, width).half()), head.to(self._device))


def _key(surrogate: Surrogate) -> str:
    return f"surrogate[{surrogate.name}]"


def prefixed(prefix: str, tensors: dict[str, Tensor]) -> State:
    """Entries of a state."""
    return {f"{prefix}.{name}": tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}


def within(state: State, prefix: str, device: torch.device) -> dict[str, Tensor]:
    """What `prefixed` stored, by name. safetensors keeps no order, and the order decides float sums."""
    names = sorted(name for name in state if name.startswith(f"{prefix}."))
    return {name.removeprefix(f"{prefix}."): state[name].to(device) for name in names}
