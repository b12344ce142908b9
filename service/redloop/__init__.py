"""Measure how small a change fools an image classifier that you own or may test.

result = redloop.audit(model, images, labels, norm="linf", radius="8/255")
client = redloop.Client("http://127.0.0.1:8000", token)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from redloop.auditing import AuditResult, audit, compare, replay
    from redloop.client import Client
    from redloop.errors import RedloopError

__all__ = ["AuditResult", "Client", "RedloopError", "audit", "compare", "replay"]

_HOMES = dict.fromkeys(__all__, "redloop.auditing") | {"Client": "redloop.client", "RedloopError": "redloop.errors"}


def __getattr__(name: str) -> Any:
    """Each is imported when it is first used, so that importing the package costs nothing."""
    if name not in _HOMES:
        raise AttributeError(f"module 'redloop' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
