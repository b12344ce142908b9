"""The search for large or mixed-size images: surrogates propose a change, and the replies reweigh its parts.

committee ─► gradients ─► basis ─► boundary, fitted to the replies ─► direction and probe ─► canvas ─► candidate
"""

from redloop_models.strategies.photos.strategy import PhotoSearch

__all__ = ["PhotoSearch"]
