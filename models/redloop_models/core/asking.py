"""The rules that every round obeys, whichever strategy fills it."""

from collections.abc import Iterator

import numpy as np

from redloop_models.core.checks import Check, last_checks, last_witness, plan_checks
from redloop_models.core.history import History
from redloop_models.core.observations import Purpose, Slot
from redloop_models.core.pictures import Picture
from redloop_models.core.strategy import Plan, Progress, State, Strategy, unwatched


def plan_round(
    strategy: Strategy, history: History, state: State, progress: Progress = unwatched
) -> tuple[Iterator[Slot], Plan]:
    """The slots that the core fills itself, which go first, and the strategy's plan for the rest."""
    clean = np.flatnonzero(~history.answered)[: history.allowance.slots].tolist()
    slots = history.allowance.slots - len(clean)
    checks, free = plan_checks(history, slots)
    starts = np.flatnonzero(history.has_start & history.open).tolist()
    if len(starts) > free and free + len(checks) == slots and _checks_can_wait(history):
        checks, free = [], slots  # the starts' confirmations will show whether the target is steady

    unset = np.full(len(history.open), np.nan)
    plan = Plan(image=np.zeros(0, np.int64), epsilon=unset, kappa=unset, state=state)
    # The strategy waits for the starts, so that it begins from what they bring.
    if has_turn := bool(free and not starts and history.open.any()):
        plan = strategy.plan(history, state, free, progress)
    if (has_turn and not len(plan.image)) or not history.open.any():
        checks = last_checks(history, checks if strategy.searches or history.target.doubted else [], slots)
    elif slots and not (clean or checks or free):
        checks = last_witness(history)
    checks = [each for each in checks if strategy.searches or each.purpose != Purpose.PUSH]
    return _own_slots(history, checks, clean, starts[:free]), plan


def craft_slots(
    strategy: Strategy, history: History, plan: Plan, part: slice = slice(None), progress: Progress = unwatched
) -> Iterator[Slot]:
    """The exact pictures to send for some of a plan's slots."""
    if images := plan.image[part].tolist():
        for image, wanted in zip(images, strategy.craft(history, plan, part, progress), strict=True):
            yield _slot(history, image, Purpose.CANDIDATE, _carried(history, image, wanted))


def _checks_can_wait(history: History) -> bool:
    allowance, target = history.allowance, history.target
    return allowance.after(allowance.slots) > 0 and not (target.doubted or target.resumed)


def _own_slots(history: History, checks: list[Check], clean: list[int], starts: list[int]) -> Iterator[Slot]:
    for check in checks:
        image, evidence = check.image, check.evidence
        if check.purpose == Purpose.PUSH:
            original, stretch = history.original(image), history.standings[image].stretch(evidence, history.target)
            wanted = original + stretch * (history.pixels.picture(evidence.observation).pixels - original)
            yield _slot(history, image, Purpose.PUSH, _carried(history, image, wanted), evidence.observation)
        else:
            substitute = evidence.substitute
            if evidence.norm and evidence.observation < history.target.recheck_before:  # that too is looked at again
                substitute = history.is_substitute(
                    image, history.pixels.picture(evidence.observation).pixels, evidence.norm
                )
            yield Slot(
                image=image,
                purpose=check.purpose,
                origin=evidence.observation,
                norm=evidence.norm,
                substitute=substitute,
            )
    for image in clean:
        picture = history.task.medium.carry(history.original(image))
        norm = history.task.distance.measure(picture.pixels - history.original(image))  # a JPEG is not quite it
        yield Slot(image=image, purpose=Purpose.CLEAN, picture=picture, norm=norm)
    for image in starts:
        yield _slot(history, image, Purpose.CANDIDATE, history.pixels.start(image))


def _carried(history: History, image: int, wanted: np.ndarray) -> Picture:
    task = history.task
    return task.medium.carry_within(history.original(image), wanted, task.distance, history.pinned_epsilon[image])


def _slot(history: History, image: int, purpose: Purpose, picture: Picture, origin: int | None = None) -> Slot:
    norm = history.task.distance.measure(picture.pixels - history.original(image))
    substitute = history.is_substitute(image, picture.pixels, norm)
    return Slot(image=image, purpose=purpose, origin=origin, picture=picture, norm=norm, substitute=substitute)
