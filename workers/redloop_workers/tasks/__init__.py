"""A file for each kind of job. `redloop.schemas.jobs.KINDS` registers them, and each is imported when first needed."""

import pkgutil
from collections.abc import Callable

from redloop.schemas.jobs import KINDS
from redloop_workers.attempt import Attempt


def handler_of(kind: str) -> Callable[[Attempt], None]:
    """A job names its kind, and nothing else that could be imported or opened."""
    return pkgutil.resolve_name(KINDS[kind].handler)
