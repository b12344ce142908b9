"""Learn from the replies: refit the kernel, weigh the members, and train them further."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from redloop_models.core.history import History
from redloop_models.core.strategy import Progress, State
from redloop_models.strategies.base import portion
from redloop_models.strategies.learned.memory import CACHE_VALUES, Memory
from redloop_models.strategies.learned.model.committee import Committee, prefixed, within
from redloop_models.strategies.learned.model.heads import fit_head, own_head
from redloop_models.strategies.learned.model.lessons import Lessons
from redloop_models.strategies.learned.model.training import train
from redloop_models.strategies.learned.model.weighing import update_record, weigh
from redloop_models.strategies.learned.pace import Pace
from redloop_models.strategies.learned.process.prior import Parameters
from redloop_models.strategies.learned.process.process import Process
from redloop_models.strategies.learned.replies import Replies

_MOST_IMAGES = 200
_REPLIES, _FEWEST_EACH, _MOST_EACH = 4000, 40, 128  # a round's cost must not grow with the history
_ROOMY_EACH = 256
_KERNEL_STEPS, _KERNEL_RATE = 10, 0.15
_KERNEL_BATCH, _KERNEL_BATCH_VALUES = 16, 2**21
_INDEPENDENT_CLASSES = 8  # a reply's logits move together, so more classes than this are no more evidence


def choose_images(history: History, generator: torch.Generator) -> Tensor:
    """To learn from: those of the latest round, and others by lot. Each has a trusted reply beside its clean one."""
    merit = torch.rand(len(history.open), generator=generator)
    merit[history.rows["image"][-history.allowance.width :].tolist()] += 1
    images = torch.from_numpy(np.flatnonzero(history.answers > 1))
    images = images[merit[images].topk(min(len(images), _MOST_IMAGES)).indices]
    return images[torch.tensor([len(history.rows_of(image)) > 1 for image in images.tolist()], dtype=torch.bool)]


class Study:
    """One round's learning, on a sample of the replies that has all the newest."""

    def __init__(
        self,
        memory: Memory,
        images: Tensor,
        committee: Committee,
        spread: float,
        pace: Pace,
        generator: torch.Generator,
    ) -> None:
        self._memory, self._committee, self._pace, self._generator = memory, committee, pace, generator
        history = memory.history
        each = min(max(_REPLIES // len(images), _FEWEST_EACH), _MOST_EACH)
        if pace.roomy:  # as many as the cache of candidates holds
            each = max(each, min(CACHE_VALUES // memory.shape.numel() // len(images), _ROOMY_EACH))
        self._replies = Replies.sample(history, images, each, spread, generator)
        values = self._replies.rows.shape[1] * memory.shape.numel()
        self._batch = min(max(_KERNEL_BATCH_VALUES // values, 1), _KERNEL_BATCH)

    def run(self, state: State, training_steps: int, progress: Progress) -> State:
        committee, device = self._committee, self._memory.device
        rows, valid = self._replies.rows, self._replies.valid
        by_student = [committee.recall_student(student, rows, valid) for student in committee.students]
        predicted = committee.recall(rows, by_student)
        logits = self._replies.completed(predicted)
        residuals = logits - predicted
        parameters, moments = self._fit_kernel(state, residuals, portion(progress, 0, 0.2))

        groups = torch.arange(len(rows)).split(self._batch)
        lessons = Lessons(
            rows=rows,
            valid=valid.to(device),
            logits=logits,
            known=self._replies.known.to(device),
            covariance=torch.cat([self._process(parameters, group, residuals).covariance for group in groups]),
            unseen=(valid & (rows >= state.get("seen", 0)))[:, 1:].to(device),
        )
        record = self._weigh_members(state, by_student, lessons)
        training = portion(progress, 0.2, 1)
        for number, student in enumerate(committee.students):
            with torch.enable_grad():
                student.weights, student.average = train(
                    student.design,
                    student.weights,
                    student.average,
                    lessons,
                    committee.inputs,
                    steps=training_steps,
                    batch_size=self._pace.batch,
                    generator=self._generator,
                    progress=portion(training, number / len(by_student), (number + 1) / len(by_student)),
                )
        learned = committee.state() | prefixed("kernel", parameters) | prefixed("moments", moments)
        studies = torch.tensor(int(state.get("studies", 0)) + 1)
        return learned | {"record": record, "seen": torch.tensor(len(self._memory.history)), "studies": studies}

    def _process(self, parameters: Parameters, group: Tensor, residuals: Tensor) -> Process:
        memory, replies = self._memory, self._replies
        originals = memory.originals[replies.images[group]]
        changes = memory.candidates[replies.rows[group]].sub_(originals[:, None]).flatten(2)
        kernel, valid = memory.prior.around(parameters, originals), replies.valid[group].to(memory.device)
        return Process(kernel, changes, valid, residuals[group], replies.noise)

    @torch.enable_grad()
    def _fit_kernel(
        self, state: State, residuals: Tensor, progress: Callable[[float], None]
    ) -> tuple[Parameters, Parameters]:
        """RMSprop on the marginal likelihood of what the committee leaves unexplained."""
        saved = within(state, "kernel", self._memory.device)
        parameters = {
            name: value.clone().requires_grad_() for name, value in (saved or self._memory.prior.initial()).items()
        }
        moments = within(state, "moments", self._memory.device)
        evidence = len(residuals) * min(residuals.shape[2] - 1, _INDEPENDENT_CLASSES) / 2
        steps = _KERNEL_STEPS * (1 if saved else 2)
        rate = _KERNEL_RATE * min(1, (6 / (3 + int(state.get("studies", 0)))) ** 0.5)
        for step in range(steps):
            progress(step / steps)
            group = torch.randperm(len(residuals), generator=self._generator)[: self._batch]
            loss = evidence * self._process(parameters, group, residuals).surprise(residuals[group]).mean()
            gradients = torch.autograd.grad(loss, list(parameters.values()))
            with torch.no_grad():
                for (name, value), gradient in zip(parameters.items(), gradients, strict=True):
                    gradient = gradient.nan_to_num(0, 0, 0) + value
                    moments[name] = moments.get(name, gradient.square()).lerp(gradient.square(), 0.05)
                    value -= rate * (1 - 0.8 * step / steps) * gradient / (moments[name].sqrt() + 1e-8)
                    value.clamp_(-5, 5)
        return {name: value.detach() for name, value in parameters.items()}, moments

    def _weigh_members(self, state: State, by_student: list[Tensor], lessons: Lessons) -> Tensor:
        """Set every share, and return the record. A surrogate counts twice: with its own head and a fitted one."""
        committee, changed = self._committee, lessons.valid[:, 1:]
        trained = [f"student{number}.share" in state for number in range(len(by_student))]
        predictions = [logits * tested for logits, tested in zip(by_student, trained, strict=True)]
        heads = []
        for guest in committee.guests:
            features, own = committee.features(guest, lessons.rows), own_head(guest.surrogate, lessons.logits.shape[2])
            earlier = fit_head(guest.surrogate, features, lessons, changed & ~lessons.unseen)
            predictions += [features @ own.T, features @ earlier.T]
            heads.append((own, fit_head(guest.surrogate, features, lessons, changed)))

        record = torch.zeros(len(predictions) + 1, len(predictions) + 1, dtype=torch.float64)
        if "record" in state and state["record"].shape == record.shape:
            record = state["record"]
        record = update_record(record, predictions, lessons)
        untested = torch.tensor([0.6 / len(by_student)] * len(by_student) + [0, 0.3] * len(heads))
        shares = iter(weigh(record, untested).tolist())
        for student in committee.students:
            student.share = next(shares)
        for guest, (own, fitted) in zip(committee.guests, heads, strict=True):
            guest.head = next(shares) * own + next(shares) * fitted
        return record
