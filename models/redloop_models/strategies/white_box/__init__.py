"""Follow the gradients of the target itself. It gives the floor under every black-box figure."""

from redloop_models.strategies.white_box.strategy import WhiteBox

__all__ = ["WhiteBox"]
