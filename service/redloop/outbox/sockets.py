"""Sockets for httpcore that keep to one deadline for a whole exchange, and listen while they send."""

import re
import selectors
import socket
import ssl
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import httpcore

_CHUNK = 2**16
_OVERSLEPT = 0.25  # so far past the deadline, this process cannot have been running
_GRACE = 10.0  # to finish reading a reply that waited for it
_REFUSAL = re.compile(rb"HTTP/1\.[01] [3-5]")
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


@dataclass
class ExchangeState:
    """How far one exchange has come."""

    deadline: float
    fresh: bool = False  # it opened its own connection
    cut_off: bool = False  # the server stopped listening before it had the whole request
    found_closed: bool = False  # the server had closed a connection that we were keeping
    in_grace: bool = False


class Sockets(httpcore.NetworkBackend):
    """For one connection at a time. Set `state` before each exchange."""

    def __init__(self) -> None:
        self.state = ExchangeState(0)

    def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> httpcore.NetworkStream:
        self.state.fresh = True
        connection = socket.create_connection((host, port), self.seconds_left())
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return _Stream(connection, self)

    def seconds_left(self) -> float:
        if (left := self.state.deadline - time.monotonic()) <= 0:
            raise TimeoutError
        return left


class _Stream(httpcore.NetworkStream):
    def __init__(self, connection: socket.socket, owner: Sockets) -> None:
        connection.setblocking(False)
        self._socket, self._owner = connection, owner
        self._early, self._ended = b"", False
        self._failure: OSError | None = None

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        while not self._listen():
            try:
                self._wait(selectors.EVENT_READ)
            except TimeoutError:
                # A process that was stopped wakes past its deadline, perhaps with the reply waiting.
                if not self._listen():
                    raise
        if self._failure and not self._early:
            raise self._failure
        state = self._owner.state
        if time.monotonic() > state.deadline + _OVERSLEPT:
            if state.in_grace:
                raise TimeoutError
            state.deadline, state.in_grace = time.monotonic() + _GRACE, True
        data, self._early = self._early[:max_bytes], self._early[max_bytes:]
        return data

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        """After a WriteError httpcore reads the reply, which is how a 413 or 429 in mid-upload is kept."""
        left = memoryview(buffer)
        while left:
            self._listen()
            try:
                if self._ended or _REFUSAL.match(self._early):
                    raise BrokenPipeError
                self._owner.seconds_left()
                left = left[self._socket.send(left[: 4 * _CHUNK]) :]
            except _WOULD_BLOCK:
                self._wait(selectors.EVENT_WRITE | (0 if self._early else selectors.EVENT_READ))
            except TimeoutError:
                raise
            except OSError as error:
                self._owner.state.cut_off = True
                raise httpcore.WriteError from error

    def close(self) -> None:
        self._socket.close()

    def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore.NetworkStream:
        try:
            self._socket.settimeout(self._owner.seconds_left())
            return _Stream(ssl_context.wrap_socket(self._socket, server_hostname=server_hostname), self._owner)
        except OSError:
            self.close()
            raise

    def get_extra_info(self, info: str) -> Any:
        if info != "is_readable":  # httpcore's question before it uses an idle connection again
            return None
        self._owner.state.found_closed |= self._listen()
        return self._ended or bool(self._early)

    def _listen(self) -> bool:
        """Takes in what has arrived, without waiting. False if there is nothing to read yet."""
        if not (self._early or self._ended):
            try:
                with suppress(*_WOULD_BLOCK):
                    self._early = self._socket.recv(_CHUNK)
                    self._ended = not self._early
            except OSError as error:
                self._ended, self._failure = True, error
        return self._ended or bool(self._early)

    def _wait(self, events: int) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(self._socket, events)
            selector.select(self._owner.seconds_left())
