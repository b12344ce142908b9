"""The rules that every round obeys, whichever strategy fills it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from redloop_models.core.history import History
from redloop_models.core.observations import Purpose, Slot
from redloop_models.core.pictures import Picture
from redloop_models.core.repeats import Repeat, last_canary, last_repeats, plan_repeats
from redloop_models.core.slopes import SlopeProbe, slope_probes
from redloop_models.core.strategy import Plan, Progress, State, Strategy, unwatched
from redloop_models.core.threat_models import Distance


def plan_round(
    strategy: Strategy, history: History, state: State, progress: Progress = unwatched
) -> tuple[Iterator[Slot], Plan]:
    """The slots that the core fills itself, which go first, and the strategy's plan for the rest."""
    plan = Plan.empty(history, state)
    if whole := strategy.whole_round(history, state):
        return whole[0], replace(plan, state=whole[1])

    clean = _unanswered(history)[: history.allowance.slots]
    slots = history.allowance.slots - len(clean)
    repeats, free = plan_repeats(history, slots)
    starts = np.flatnonzero(history.has_start & history.open).tolist()
    if len(starts) > free and free + len(repeats) == slots and _repeats_can_wait(history):
        repeats, free = [], slots  # the starts' confirmations will show whether the target is steady
    probes = list(islice(slope_probes(history, idle=False), 0 if starts else free))
    free -= len(probes)

    # The strategy waits for the starts, so that it begins from what they bring.
    if has_turn := bool(free and not starts and history.open.any()):
        plan = strategy.plan(history, state, free, progress)
    if (has_turn and not len(plan.image)) or not history.open.any():
        repeats = last_repeats(history, repeats if strategy.searches or history.consistency.drift_test else [], slots)
        probes = list(islice(slope_probes(history, idle=True), strategy.searches * (slots - len(repeats))))
    elif slots and not (clean or repeats or probes or free):
        repeats = last_canary(history)
    repeats = [each for each in repeats if strategy.searches or each.purpose != Purpose.PUSH]
    return _own_slots(history, repeats, probes, clean, starts[:free]), plan


def craft_slots(
    strategy: Strategy, history: History, plan: Plan, part: slice = slice(None), progress: Progress = unwatched
) -> Iterator[Slot]:
    """The exact pictures to send for some of a plan's slots."""
    if not (images := plan.image[part].tolist()):
        return
    probes = [False] * len(images) if plan.probes is None else plan.probes[part].tolist()

    def slot(image: int, is_probe: bool, wanted: np.ndarray) -> Slot:
        if is_probe:
            return _slot(history, image, Purpose.PROBE, history.task.medium.carry(wanted))
        return _slot(history, image, Purpose.CANDIDATE, _carried(history, image, wanted))

    # A loop would hold on to each large picture while the next is made.
    yield from map(slot, images, probes, strategy.craft(history, plan, part, progress))


def _unanswered(history: History) -> list[int]:
    """The largest goes first, so that a target which refuses it does so before anything is spent."""
    images = np.flatnonzero(~history.answered).tolist()
    if images and not len(history):
        largest = max(images, key=lambda image: math.prod(history.task.shapes[image]))
        images.insert(0, images.pop(images.index(largest)))
    return images


def _repeats_can_wait(history: History) -> bool:
    return history.allowance.after(history.allowance.slots) > 0 and history.consistency.drift_test is None


def _own_slots(
    history: History, repeats: list[Repeat], probes: list[SlopeProbe], clean: list[int], starts: list[int]
) -> Iterator[Slot]:
    carry = history.task.medium.carry
    for repeat in repeats:
        yield _pushed(history, repeat) if repeat.purpose == Purpose.PUSH else repeated(history, repeat)
    for probe in probes:
        picture = carry(probe.applied_to(history.original(probe.image)))
        yield _slot(history, probe.image, Purpose.SLOPE, picture, parameter=probe.step)
    for image in clean:
        yield _slot(history, image, Purpose.CLEAN, carry(history.original(image)))
    for image in starts:
        yield _slot(history, image, Purpose.CANDIDATE, history.pixels.start(image))


def _pushed(history: History, repeat: Repeat) -> Slot:
    image, example, original = repeat.image, repeat.example, history.original(repeat.image)
    stretch = history.states[image].stretch(example, history.consistency)
    wanted = history.task.threat_model.scaled(original, history.sent(example.observation), stretch)
    return _slot(history, image, Purpose.PUSH, _carried(history, image, wanted), origin=example.observation)


def repeated(history: History, repeat: Repeat) -> Slot:
    image, example, substitute = repeat.image, repeat.example, repeat.example.substitute
    if example.norm and example.last_sent < history.consistency.repeat_before:  # that too is looked at again
        substitute = history.is_substitute(image, history.pixels.picture(example.observation).pixels, example.norm)
    return Slot(
        image=image, purpose=repeat.purpose, origin=example.observation, norm=example.norm, substitute=substitute
    )


def _carried(history: History, image: int, wanted: np.ndarray) -> Picture:
    task = history.task
    return task.threat_model.apply(history.original(image), wanted, task.medium, history.pinned_epsilon[image])


def _slot(
    history: History,
    image: int,
    purpose: Purpose,
    picture: Picture,
    *,
    origin: int | None = None,
    parameter: float | None = None,
) -> Slot:
    model = history.task.threat_model
    is_unchanged = purpose == Purpose.CLEAN and not isinstance(model, Distance)  # in a norm, its JPEG is a change
    norm = 0.0 if is_unchanged else model.size(history.original(image), picture)
    substitute = purpose not in (Purpose.CLEAN, Purpose.PROBE) and history.is_substitute(image, picture.pixels, norm)
    return Slot(
        image=image,
        purpose=purpose,
        origin=origin,
        picture=picture,
        norm=norm,
        substitute=substitute,
        parameter=parameter if picture.change is None else picture.change[0],
    )
