"""Strategies turn the target's replies into the next candidates.

for history in run_locally(make_strategy("learned"), model, images, labels, rounds=24):
    print(history.score)
"""

from redloop_models.core.strategies import make_strategy
from redloop_models.core.strategy import Strategy
from redloop_models.strategies.local import run_locally

__all__ = ["Strategy", "make_strategy", "run_locally"]
