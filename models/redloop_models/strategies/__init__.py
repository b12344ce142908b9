"""Strategies turn the target's replies into the next candidates.

for history in run_locally(make_strategy("learned"), model, images, labels, rounds=24):
    print(history.score)
"""

from redloop_models.core.strategies import make_strategy
from redloop_models.core.strategy import Plan, State, Strategy
from redloop_models.strategies.history import History, Overrides, Phase
from redloop_models.strategies.local import run_locally
from redloop_models.strategies.query import craft_query, plan_query

__all__ = [
    "History",
    "Overrides",
    "Phase",
    "Plan",
    "State",
    "Strategy",
    "craft_query",
    "make_strategy",
    "plan_query",
    "run_locally",
]
