"""For a target that gives labels alone: learn which directions reach its boundary soonest, across all images."""

from redloop_models.strategies.label_search.strategy import LabelSearch

__all__ = ["LabelSearch"]
