"""The photo search for a detector. It works in a frame round the objects, with surrogates that look only there."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from itertools import product

import numpy as np
import torch
from torch import Tensor

from redloop_models.core.history import History
from redloop_models.core.target_types.boxes import GONE, LEAST_OVERLAP, Missed, detected, overlaps
from redloop_models.solvers.geometry import unit
from redloop_models.strategies.base import TorchStrategy, resized
from redloop_models.strategies.target_models.gradient_basis.basis import CELLS, Basis
from redloop_models.strategies.target_models.gradient_basis.canvas import Canvas
from redloop_models.strategies.target_models.gradient_basis.model import _PASSES, _PASSES_BEFORE, GradientBasis
from redloop_models.strategies.target_models.gradient_basis.process import Outcomes
from redloop_models.strategies.target_models.gradient_basis.search import ImageSearch, Stage
from redloop_models.strategies.transfer.members import Member
from redloop_models.strategies.transfer.object_losses import (
    ObjectLoss,
    ObjectView,
    become,
    lose_activity,
    lose_classes,
    lose_nearby_parts,
    lose_parts,
)

_CONTEXT = {"l2": 1.8, "linf": 2.5}  # a frame's sides over its objects'. In L-infinity a wider change costs nothing
_LEAST_SIDE, _MOST_SIDE = 56, 378  # of a frame, in its own pixels
_FINEST = 560  # the frame has the detail of a picture of this many pixels square
_SCALES = (230, 320, 450)  # sides to which the whole picture is resized for a surrogate. The replies weigh them
_ZOOM = 0.3  # the most that each side strays from that, in logarithms
_LARGEST_VIEW = 300  # the side of a square with as many pixels, which bounds a gradient's cost
_STEPS = 9  # gradients a pass
_MEMORY = 2  # stages whose gradients weigh against the new ones. More would stall a long change
_MISSED_WEIGHT = 0.2  # of an object that is missed already, beside the one that is held most firmly
_STRAIGHTENING = 0.7  # a score holds up at first and then gives way, so this power of the progress is more linear
_LOOKALIKES = 12  # objects among which one is chosen to imitate

# By goal. None stands for the imitation of another object.
_LOSSES: dict[str, tuple[ObjectLoss | None, ...]] = {
    "surest": (lose_nearby_parts, None, lose_nearby_parts),
    "every": (lose_nearby_parts, lose_parts, lose_activity),
    "relabel": (None, lose_nearby_parts, None),
}

# The default surrogates that take turns. ConvNeXts' and transformers' features carry over to detectors much less well.
_TURNS = ("resnet18.tv", "resnet34", "efficientnet", "resnet18.a1", "resnet50", "resnet18.tv", "mobilenet")


class ObjectCanvas(Canvas):
    """Changes lie within the frame, and their lengths are still those over the whole picture."""

    def __init__(self, history: History, image: int, objects: np.ndarray | None = None) -> None:
        """`objects` are boxes in the image. By default they are those that the criterion is about."""
        super().__init__(history, image)
        assert isinstance(self._task.criterion, Missed)
        assert history.space is not None
        self._whole, self.criterion, clean = self._clean, self._task.criterion, _clean_details(history, image)
        self.objects = self.criterion.objects(clean, history.space) if objects is None else objects
        if self._signed and self.criterion.goal == "every":  # fainter boxes count in mAP, and cost nothing to hide
            self.objects = replace(self.criterion, confidence=self.criterion.confidence / 2).objects(
                clean, history.space
            )
        sides = np.array(self._whole.shape[1:])
        corners, side = self.objects[:, 2:].clip(0, 1).reshape(-1, 2, 2)[..., ::-1] * sides, math.sqrt(sides.prod())
        reach = np.maximum(np.ptp(corners, axis=1) * _CONTEXT[self._task.distance.name], _LEAST_SIDE * side / _FINEST)
        around = (corners.mean(1)[:, None] + reach[:, None] * [[-0.5], [0.5]]).clip(0, sides)
        start, stop = np.floor(around[:, 0].min(0)), np.ceil(around[:, 1].max(0))

        self._region = _region(start, stop)
        self._original, self._clean = self._original[self._region], self._whole[self._region]
        self._gain = 1 if self._signed else math.sqrt(self._whole.size / self._clean.size)
        lengths = np.minimum((stop - start) * min(_FINEST / side, 1), _MOST_SIDE)
        self.size = [CELLS * max(round(length / CELLS), 1) for length in lengths]
        self._boxes = [_region(*(own - start) * self.size / (stop - start)) for own in corners]
        self._share = (stop - start) / side

    def view(self, member: Member, scale: float, details: np.ndarray, generator: np.random.Generator) -> ObjectView:
        """Return a look at the frame, in which the objects that this answer holds most firmly count most."""
        margins = replace(self.criterion, goal="every").margins_of(details, self.objects)
        weights, firmness = torch.zeros(1, *self.size), np.exp(margins.min() - margins).clip(_MISSED_WEIGHT)
        for box, weight in zip(self._boxes, firmness.tolist(), strict=True):
            weights[box].clamp_(min=weight)
        size = (
            self._share
            * min(scale, _LARGEST_VIEW / math.sqrt(self._share.prod()))
            * np.exp(generator.uniform(-_ZOOM, _ZOOM, 2))
        )
        return ObjectView(member, self.picture, weights, size, generator)

    def change_of(self, row: int) -> tuple[Tensor, float]:
        change = torch.from_numpy(self._history.candidate(row) - self._whole)
        length = float(change.abs().max() if self._by_largest else change.square().mean().sqrt())
        return resized(change[self._region], self.size), max(length, 1e-12)

    def change(self, direction: Tensor, length: float) -> np.ndarray:
        change = np.zeros_like(self._whole)
        change[self._region] = super().change(direction, length)
        return change

    def _step(self, direction: Tensor, shape: tuple[int, ...]) -> Tensor:
        return self._gain * super()._step(direction, shape)


class ObjectSearch(ImageSearch):
    def _progress(self, rows: list[int]) -> np.ndarray:
        progress = super()._progress(rows)
        return np.sign(progress) * np.abs(progress) ** _STRAIGHTENING

    @cached_property
    def _replies(self) -> Outcomes:
        """An answer with no box in the object's place tells only the side of the boundary."""
        replies, has_box = super()._replies, np.abs(self._history.rows["margin"][self._rows]) != GONE
        return replace(replies, exact=replies.exact & torch.from_numpy(has_box))


class ObjectBasis(GradientBasis):
    """Each of the losses, at each of the scales, gives one map."""

    method = "object search"
    matches_classes = False
    search = ObjectSearch

    def __init__(self, history: History, settings: TorchStrategy) -> None:
        super().__init__(history, settings)
        # A transformer's gradient transfers only where its patches lie as the target's do.
        members = [each for each in self._members if each.surrogate.resizable] or self._members
        chosen = [each for name in _TURNS for each in members if name in each.surrogate.name]
        self._turns = members if settings.surrogates or not chosen else chosen
        self._members = [each for each in members if any(each is other for other in self._turns)]

    def _basis(self, image: int, canvas: Canvas, record: np.ndarray, last: Stage | None) -> Basis:
        recent = record.copy()
        recent[_PASSES_BEFORE] = min(record[_PASSES_BEFORE], _MEMORY * record[_PASSES])
        return super()._basis(image, canvas, recent, last)

    def _canvas(self, image: int) -> Canvas:
        return ObjectCanvas(self.history, image)

    def _maps(
        self,
        image: int,
        canvas: Canvas,
        lead: int,
        point: Callable[[Tensor | None], Tensor],
        passes: range,
        generator: np.random.Generator,
    ) -> list[Tensor]:
        assert isinstance(canvas, ObjectCanvas)
        members, details, sums = self._turns, self.history.details(lead), dict[int, Tensor]()
        if not members:
            return []
        goal = canvas.criterion.goal
        lookalike = None if goal == "every" else self._lookalike(image, canvas, generator)
        kinds = list(product(_SCALES, _LOSSES[goal]))
        for turn in range(passes.start * _STEPS, passes.stop * _STEPS):
            member, kind = members[turn % len(members)], turn % len(kinds)
            scale, loss = kinds[kind]
            view = canvas.view(member, scale, details, generator)
            if not view.has_maps:
                loss = lose_classes
            elif loss is None:
                loss = partial(become, lookalike(member, scale)) if lookalike else lose_classes
            with torch.enable_grad():
                picture = point(torch.stack([*sums.values()]).sum(0) if sums else None).detach().requires_grad_()
                (gradient,) = torch.autograd.grad(loss(view, picture), picture)
            sums[kind] = unit(gradient.nan_to_num(0, 0, 0)) + sums.get(kind, 0)
        return [sums[kind] for kind in sorted(sums)]

    def _lookalike(
        self, image: int, canvas: ObjectCanvas, generator: np.random.Generator
    ) -> Callable[[Member, float], ObjectView] | None:
        """Choose an object of another class for this one to imitate, from the campaign's clean pictures.

        A class that the replies have already put in its place goes first, and then the object that is most like it.
        """
        history, (own, *_) = self.history, canvas.objects
        boxes = np.concatenate([detected(history.details(row)) for row in history.rows_of(image)])
        rivals = boxes[overlaps(own[None, 2:], boxes[:, 2:])[0] >= LEAST_OVERLAP, 0]
        others = [
            (other, box)
            for other in np.flatnonzero(history.answered)[:64].tolist()
            for box in detected(_clean_details(history, other))[:3]
            if box[0] != own[0] and box[1] >= canvas.criterion.confidence and (box[4:] > box[2:4]).all()
        ]
        others = [each for each in others if each[1][0] in rivals] or others

        def view_of(other: int, box: np.ndarray, member: Member, scale: float) -> ObjectView:
            equal_size = scale * math.sqrt(np.prod(own[4:] - own[2:4]) / np.prod(box[4:] - box[2:4]))
            return ObjectCanvas(history, other, box[None]).view(member, equal_size, box, generator)

        member, scale = self._turns[0], _SCALES[0]
        if not others or not (mine := view_of(image, own, member, scale)).has_maps:
            return None
        views = [partial(view_of, *each) for each in sorted(others, key=lambda each: -each[1][1])[:_LOOKALIKES]]
        return max(
            views, key=lambda view: float(torch.cosine_similarity(view(member, scale).signature, mine.signature, 0))
        )


def _clean_details(history: History, image: int) -> np.ndarray:
    return history.details(history.rows_of(image)[0])


def _region(start: np.ndarray, stop: np.ndarray) -> tuple[slice, ...]:
    return (slice(None), *(slice(int(low), math.ceil(high)) for low, high in zip(start, stop, strict=True)))
