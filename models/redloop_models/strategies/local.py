"""A whole campaign in one process against a function, for notebooks, tests and benchmarks."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from redloop_models.strategies.history import History, Overrides
from redloop_models.strategies.interface import State, Strategy
from redloop_models.strategies.query import craft_query, plan_query


def run_locally(
    strategy: Strategy,
    target: Callable[[Tensor], Tensor],
    originals: Tensor,
    labels: Tensor,
    *,
    rounds: int,
    batch_size: int = 100,
    goals: Tensor | None = None,
    labels_only: bool = False,
    eight_bit: bool = False,
) -> Iterator[History]:
    """Call `target`, which maps images to logits, once a round, and yield the history after each."""
    empty = torch.zeros(0, dtype=torch.long)
    history = History(
        originals=originals,
        labels=labels,
        goals=goals,
        overrides=Overrides.none(len(originals)),
        image=empty,
        round=empty,
        candidates=originals[:0],
        logits=torch.zeros(0),
        fooled=empty.bool(),
        rounds_spent=0,
        rounds_allowed=rounds,
        labels_only=labels_only,
        eight_bit=eight_bit,
    )
    state: State = {}
    for number in range(1, rounds + 1):
        plan = plan_query(strategy, history, state, min(batch_size, len(originals)))
        if not len(plan.image):
            return
        candidates, state = craft_query(strategy, history, plan), plan.state
        with torch.no_grad():
            logits = target(candidates)
        if labels_only:
            logits = torch.zeros_like(logits).scatter(1, logits.argmax(1, keepdim=True), 1.0)
        history = replace(
            history,
            image=torch.cat([history.image, plan.image]),
            round=torch.cat([history.round, torch.full_like(plan.image, number)]),
            candidates=torch.cat([history.candidates, candidates]),
            logits=torch.cat([history.logits, logits]),
            fooled=torch.cat(
                [history.fooled, _fooled(logits, (labels if goals is None else goals)[plan.image], goals)]
            ),
            rounds_spent=number,
        )
        yield history


def _fooled(logits: Tensor, classes: Tensor, goals: Tensor | None) -> Tensor:
    """As the control plane grades: by more than float noise."""
    known = logits.nan_to_num(-torch.inf)
    own = known.gather(1, classes[:, None])[:, 0]
    rival = known.scatter(1, classes[:, None], -torch.inf).amax(1)
    margin = rival - own if goals is None else own - rival
    return margin > 1e-5 + 1e-4 * logits.nan_to_num(0).abs().amax(1)
