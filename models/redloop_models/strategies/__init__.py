"""Strategies turn the target's replies into the next candidates."""

from redloop_models.strategies.history import History, Overrides, Phase
from redloop_models.strategies.interface import Plan, State, Strategy
from redloop_models.strategies.local import run_locally
from redloop_models.strategies.query import craft_query, plan_query

__all__ = ["History", "Overrides", "Phase", "Plan", "State", "Strategy", "craft_query", "plan_query", "run_locally"]
