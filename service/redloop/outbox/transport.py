"""One HTTP exchange, bounded in time and size, with the named address and no other."""

import asyncio
import json
import ssl
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC
from email.utils import parsedate_to_datetime
from functools import cache

import httpx

from redloop.errors import one_line

MAX_REPLY_BYTES = 16 * 2**20
_LONGEST_WAIT = 10 * 365 * 86400.0


@dataclass(frozen=True, kw_only=True)
class Reply:
    """What came back, unparsed. There is no status if nothing did."""

    status: int | None = None
    body: bytes = b""
    retry_after: float | None = None
    error: str | None = None
    connected: bool = True

    def to_bytes(self) -> bytes:
        """One line of JSON, then the body as it came."""
        return json.dumps(asdict(self) | {"body": None}).encode() + b"\n" + self.body

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Reply":
        header, _, body = stored.partition(b"\n")
        return cls(**json.loads(header) | {"body": body})


def send(request: httpx.Request, key: str | None, *, deadline: float) -> Reply:
    """Never retries. `deadline` is on `time.monotonic`, and covers the whole exchange."""
    return asyncio.run(_exchange(request, key, deadline))


async def _exchange(request: httpx.Request, key: str | None, deadline: float) -> Reply:
    status, retry_after, body, error, connected = None, None, bytearray(), None, False

    async def trace(event: str, _: object) -> None:
        nonlocal connected
        if event.endswith("send_request_headers.started"):
            if time.monotonic() >= deadline:  # the process was frozen, and the gate has moved on
                raise TimeoutError
            connected = True

    request.extensions["trace"] = trace
    request.headers["Accept-Encoding"] = "identity"  # a compressed reply could be of any size
    try:
        # The bare transport follows no redirect and takes no proxy from the environment: either would see the key.
        async with asyncio.timeout(deadline - time.monotonic()), httpx.AsyncHTTPTransport(verify=_tls()) as transport:
            response = await transport.handle_async_request(request)
            status, retry_after = response.status_code, parse_retry_after(response.headers)
            async for chunk in response.aiter_raw():
                body += chunk
                if len(body) > MAX_REPLY_BYTES:
                    error = f"the reply is over {MAX_REPLY_BYTES // 2**20} MB"
                    break
    except TimeoutError:
        error = "timed out"
    except (httpx.HTTPError, OSError) as failure:
        error = f"{type(failure).__name__}: {failure}"

    # Servers echo keys. A very short one could also be part of a number, so a good reply keeps it.
    if key and (len(key) >= 8 or status is None or status >= 300):
        body, error = body.replace(key.encode(), b"[key]"), error and error.replace(key, "[key]")
    return Reply(
        status=status, body=bytes(body), retry_after=retry_after, error=error and one_line(error), connected=connected
    )


def parse_retry_after(headers: httpx.Headers) -> float | None:
    text = headers.get("Retry-After", "")
    try:
        seconds = float(text)
    except ValueError:
        until = _timestamp(text)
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


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()
