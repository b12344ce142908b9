"""The default strategy: learn the target from its replies, and attack what was learned."""

from redloop_models.strategies.learned.strategy import Learned

__all__ = ["Learned"]
