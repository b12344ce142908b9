"""Learn from the replies: refit the kernel, weigh the members, and train them further."""

from collections.abc import Callable

import torch
from torch import Tensor

from redloop_models.strategies.history import History
from redloop_models.strategies.interface import Progress, State
from redloop_models.strategies.learned.committee import Committee, prefixed, within
from redloop_models.strategies.learned.heads import fit_head, own_head
from redloop_models.strategies.learned.lessons import Lessons
from redloop_models.strategies.learned.prior import Parameters, Prior
from redloop_models.strategies.learned.process import Process
from redloop_models.strategies.learned.replies import Replies
from redloop_models.strategies.learned.training import train
from redloop_models.strategies.learned.weighing import update_record, weigh

_MOST_IMAGES = 200
_REPLIES, _FEWEST_EACH, _MOST_EACH = 4000, 40, 400  # a round's cost must not grow with the history
_KERNEL_STEPS, _KERNEL_RATE = 10, 0.15
_KERNEL_BATCH, _KERNEL_BATCH_VALUES = 16, 2**22
_INDEPENDENT_CLASSES = 8  # a reply's logits move together, so more classes than this are no more evidence


class Study:
    """One round's learning, on a sample of the replies that has all the newest."""

    def __init__(
        self, history: History, replies: Replies, committee: Committee, prior: Prior, generator: torch.Generator
    ) -> None:
        self._history, self._replies, self._committee, self._prior = history, replies, committee, prior
        self._generator = generator
        images = (replies.counts > 1).nonzero().flatten()
        newest = history.round[replies.rows[images].amax(1)] == history.round.max()
        merit = torch.rand(len(images), generator=generator) + newest
        self._images = images[merit.topk(min(len(images), _MOST_IMAGES)).indices]
        each = min(max(_REPLIES // len(self._images), _FEWEST_EACH), _MOST_EACH)
        self._rows, self._valid = replies.sample(self._images, each, generator)
        values = self._rows.shape[1] * history.originals[0].numel()
        self._batch = min(max(_KERNEL_BATCH_VALUES // values, 1), _KERNEL_BATCH)

    def run(self, state: State, training_steps: int, progress: Progress) -> State:
        committee, rows, valid, device = self._committee, self._rows, self._valid, self._prior.device
        committee.extend_features(lambda share: progress(0.1 * share))
        by_student = [committee.recall_student(student, rows, valid) for student in committee.students]
        predicted = committee.recall(rows, valid, by_student)
        logits = self._replies.completed(rows, valid, predicted)
        parameters, moments = self._fit_kernel(state, logits - predicted, lambda share: progress(0.1 + 0.1 * share))

        groups = torch.arange(len(rows)).split(self._batch)
        lessons = Lessons(
            rows=rows,
            valid=valid.to(device),
            logits=logits,
            known=self._replies.known[rows].to(device),
            covariance=torch.cat([self._process(parameters, group).covariance for group in groups]),
            unseen=(valid & (rows >= state.get("seen", 0)))[:, 1:].to(device),
        )
        record = self._weigh_members(state, by_student, lessons)
        for number, student in enumerate(committee.students):
            with torch.enable_grad():
                student.weights, student.average = train(
                    student.design,
                    student.weights,
                    student.average,
                    lessons,
                    committee.inputs,
                    steps=training_steps,
                    generator=self._generator,
                    progress=_portion(progress, 0.2, number, len(committee.students)),
                )
        learned = committee.state() | prefixed("kernel", parameters) | prefixed("moments", moments)
        return learned | {"record": record, "seen": torch.tensor(len(self._history.image))}

    def _process(self, parameters: Parameters, group: Tensor) -> Process:
        device = self._prior.device
        originals = self._history.originals[self._images[group]].to(device)
        changes = self._history.candidates[self._rows[group]].to(device) - originals[:, None]
        return Process(self._prior.around(parameters, originals), changes.flatten(2), self._valid[group].to(device))

    @torch.enable_grad()
    def _fit_kernel(
        self, state: State, residuals: Tensor, progress: Callable[[float], None]
    ) -> tuple[Parameters, Parameters]:
        """RMSprop on the marginal likelihood of what the committee leaves unexplained."""
        saved = within(state, "kernel", self._prior.device)
        parameters = {name: value.clone().requires_grad_() for name, value in (saved or self._prior.initial()).items()}
        moments = within(state, "moments", self._prior.device)
        evidence = len(self._images) * min(residuals.shape[2] - 1, _INDEPENDENT_CLASSES) / 2
        steps = _KERNEL_STEPS * (1 if saved else 2)
        rate = _KERNEL_RATE * min(1, (6 / self._history.rounds_spent) ** 0.5)
        for step in range(steps):
            progress(step / steps)
            group = torch.randperm(len(self._images), generator=self._generator)[: self._batch]
            loss = evidence * self._process(parameters, group).surprise(residuals[group]).mean()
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


def _portion(progress: Progress, start: float, number: int, count: int) -> Progress:
    """For one of `count` equal jobs that share what is left after `start`."""
    return lambda share: progress(start + (1 - start) * (number + share) / count)
