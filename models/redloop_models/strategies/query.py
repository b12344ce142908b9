"""The rules that every query obeys, whichever strategy fills it."""

from dataclasses import replace

import torch
from torch import Tensor

from redloop_models.strategies.history import History, Phase
from redloop_models.strategies.interface import Plan, Progress, State, Strategy, unwatched


def plan_query(strategy: Strategy, history: History, state: State, slots: int, progress: Progress = unwatched) -> Plan:
    """Give the first slots to clean images that have no answer yet, and the rest to the strategy."""
    count = len(history.originals)
    clean = (~history.answered).nonzero().flatten()[:slots]
    if len(clean) < slots and history.open.any():
        plan = strategy.plan(history, state, slots - len(clean), progress)
    else:
        zeros = torch.zeros(count)
        phase = torch.where(history.best_norm.isfinite(), Phase.REFINE, Phase.RAM)
        plan = Plan(image=clean[:0], phase=phase, epsilon=zeros, kappa=zeros, state=state)
    phase = torch.where(history.open, plan.phase, Phase.LOCKED).where(history.answered, Phase.RAM)
    return replace(plan, image=torch.cat([plan.image, clean]), phase=phase)


def craft_query(
    strategy: Strategy, history: History, plan: Plan, part: slice = slice(None), progress: Progress = unwatched
) -> Tensor:
    """The exact pixels to send for some slots of a plan from `plan_query`."""
    image = plan.image[part]
    originals = history.originals[image]
    candidates = originals.clone()
    if crafted := int(history.answered[image].sum()):
        own_plan = replace(plan, image=plan.image[history.answered[plan.image]])
        start = part.start or 0
        candidates[:crafted] = strategy.craft(history, own_plan, slice(start, start + crafted), progress)

    change = (candidates - originals).nan_to_num(0, 0, 0)
    shrink = (history.overrides.epsilon[image] / change.flatten(1).norm(dim=1)).nan_to_num(1).clamp(max=1)
    candidates = (originals + change * shrink.view(-1, 1, 1, 1)).clamp(0, 1)
    return (candidates * 255).round() / 255 if history.eight_bit else candidates
