"""Transfer from an ensemble with BS-PGD; then lock, ram or refine each image as the target replies."""

from redloop_models.strategies.lock_and_ram.strategy import LockAndRam

__all__ = ["LockAndRam"]
