"""Errors that a user can act on. The command line exits 2 with the message; the API answers with the status."""

from collections.abc import Iterator
from contextlib import contextmanager


class RedloopError(Exception):
    status = 400


class BadInput(RedloopError):
    status = 422


class NotFound(RedloopError):
    status = 404


class Conflict(RedloopError):
    status = 409


def one_line(text: object, limit: int = 500) -> str:
    """Somebody else's text, made fit for a terminal and a database column."""
    clipped = " ".join(str(text)[: 4 * limit].split())
    printable = "".join(character if character.isprintable() else "?" for character in clipped)
    return printable if len(printable) <= limit else printable[: limit - 1] + "…"


@contextmanager
def as_bad_input() -> Iterator[None]:
    """`redloop_models` tells of bad input with a ValueError."""
    try:
        yield
    except ValueError as error:
        raise BadInput(str(error)) from error
