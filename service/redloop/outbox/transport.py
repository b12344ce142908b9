"""HTTP exchanges, bounded in time and size, with the named address and no other."""

import json
import ssl
import time
import zlib
from collections import deque
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any

import httpcore
import httpx

from redloop.outbox.sockets import ExchangeState, Sockets

MAX_REPLY_BYTES = 16 * 2**20
_LONGEST_WAIT = 10 * 365 * 86400.0
_EPOCH_TIMES_FROM = 1e9  # as a wait it would be 31 years, and as a time it is in 2001
# A server that closes an idle connection just as we use it costs a query. Common ones wait 2 s or more.
_KEEP_ALIVE = 1.0
_DISTRUST = 600.0  # how long we keep no connection to a server that closed one sooner
_FAILURES = (OSError, UnicodeError, zlib.error, httpcore.NetworkError, httpcore.ProtocolError, httpcore.ProxyError)
_REFUSED_CERTIFICATE = ("ALERT_CERTIFICATE", "ALERT_UNKNOWN_CA", "ALERT_BAD_CERTIFICATE", "ALERT_DECRYPT_ERROR")


@dataclass(frozen=True, kw_only=True)
class Reply:
    """What came back, unparsed. There is no status if nothing did."""

    status: int | None = None
    body: bytes = b""
    retry_after: float | None = None
    error: str | None = None
    connected: bool = True  # False only where the target cannot have had the request
    token_expired: bool = False  # refused for its OAuth token, which the next call renews

    def to_bytes(self) -> bytes:
        """One line of JSON, then the body as it came."""
        return json.dumps(asdict(self) | {"body": None}).encode() + b"\n" + self.body

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Reply":
        header, _, body = stored.partition(b"\n")
        return cls(**json.loads(header) | {"body": body})


class Transport:
    """Follows no redirect and takes no proxy from the environment, since either would see the key. Thread-safe."""

    def __init__(self, tls: ssl.SSLContext | None = None, proxy: httpcore.Proxy | None = None) -> None:
        self._tls, self._proxy = tls, proxy
        # A pool of one for each exchange, so that no thread looks at a socket that another is using.
        self._idle: deque[tuple[httpcore.ConnectionPool, Sockets]] = deque()
        self._keeps_from = 0.0

    def exchange(self, request: httpx.Request, *, deadline: float) -> Reply:
        """Never retries. `deadline` is on `time.monotonic`, and covers the whole exchange."""
        pool, sockets = self._take()
        state = sockets.state = ExchangeState(deadline)
        reply = _exchange(pool, sockets, request)
        dropped = reply.status is None and not state.fresh and reply.error != "timed out"
        if dropped or state.found_closed:
            self._keeps_from = time.monotonic() + _DISTRUST
            self.close()
        if time.monotonic() < self._keeps_from:
            pool.close()
        else:
            self._idle.append((pool, sockets))
        return Reply(error=reply.error, connected=False) if dropped and state.cut_off else reply

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop()[0].close()

    def _take(self) -> tuple[httpcore.ConnectionPool, Sockets]:
        with suppress(IndexError):
            return self._idle.pop()
        sockets = Sockets()
        pool = httpcore.ConnectionPool(
            self._tls, self._proxy, max_connections=1, keepalive_expiry=_KEEP_ALIVE, network_backend=sockets
        )
        return pool, sockets


def _exchange(pool: httpcore.ConnectionPool, sockets: Sockets, request: httpx.Request) -> Reply:
    status, retry_after, body, error, connected = None, None, bytearray(), None, False

    def trace(event: str, details: dict[str, Any]) -> None:
        nonlocal connected
        if event.endswith("send_request_headers.started") and details["request"].method != b"CONNECT":
            sockets.seconds_left()  # a process that was frozen must not send, since the gate has moved on
            connected = True

    url = request.url
    address = httpcore.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path)
    try:
        with pool.stream(
            request.method, address, headers=request.headers.raw, content=request.content, extensions={"trace": trace}
        ) as response:
            headers = httpx.Headers(response.headers)
            status, retry_after = response.status, parse_retry_after(headers)
            # We ask for no compression. A reply that has it anyway is unpacked, or a key in it could not be blanked.
            packed = zlib.decompressobj(47) if headers.get("Content-Encoding") in ("gzip", "deflate") else None
            for chunk in response.iter_stream():
                body += packed.decompress(chunk, MAX_REPLY_BYTES + 1 - len(body)) if packed else chunk
                if len(body) > MAX_REPLY_BYTES:
                    error = f"the reply is over {MAX_REPLY_BYTES // 2**20} MB"
                    break
    except TimeoutError:
        error = "timed out"
    except _FAILURES as failure:
        error = f"{type(failure).__name__}: {failure}{_advice(failure)}"
        # Under TLS 1.3 a server refuses a client's certificate only after the client has begun to send.
        connected &= status is not None or not _refuses_certificate(failure)
    return Reply(status=status, body=bytes(body), retry_after=retry_after, error=error, connected=connected)


def _refuses_certificate(failure: Exception) -> bool:
    return isinstance(failure, ssl.SSLError) and any(alert in str(failure) for alert in _REFUSED_CERTIFICATE)


def _advice(failure: Exception) -> str:
    if isinstance(failure, ssl.SSLCertVerificationError):
        return "; if the server has an authority of its own, set ca_cert to its certificate"
    if isinstance(failure, httpcore.ProxyError):
        return "; check proxy"
    return "; check client_cert and client_key" if _refuses_certificate(failure) else ""


def parse_retry_after(headers: httpx.Headers) -> float | None:
    """Seconds to wait, from seconds, a date, or an epoch time in seconds or milliseconds."""
    text = headers.get("Retry-After", "")
    try:
        number = float(text)
    except ValueError:
        until = _timestamp(text)
    else:
        if not number >= _EPOCH_TIMES_FROM:
            return min(number, _LONGEST_WAIT) if number >= 0 else None
        until = number / 1000 if number >= 1000 * _EPOCH_TIMES_FROM else number
    if until is None:
        return None
    # Our clock and the target's may disagree: take the reading that waits longer.
    seconds = until - min(time.time(), _timestamp(headers.get("Date", "")) or time.time())
    return min(seconds, _LONGEST_WAIT) if seconds >= 0 else None


def _timestamp(text: str) -> float | None:
    with suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None
