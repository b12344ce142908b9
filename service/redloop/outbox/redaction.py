"""Blanks secrets in what a server sends back, however it has escaped or encoded them."""

import base64
import html
import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

import numpy as np

_BLANK = b"[key]"
_SHORTEST_IN_A_GOOD_REPLY = 8  # a shorter one could be part of a number or a class's name
_SHORTEST_ENCODED = 8

_ESCAPE = re.compile(rb"\\{1,8}(?:u00|x)([0-7][0-9a-fA-F])|%([0-9a-fA-F]{2})|(&#?[0-9a-zA-Z]{2,8};)")
_PADDED = re.compile(rb"[\\\0]+(.?)", re.DOTALL)  # a backslash before punctuation, or the zeros of UTF-16
_PASSES = [_ESCAPE] * 4 + [_PADDED]  # escapes nest, as in a URL in HTML in JSON


def redact(content: bytes, secrets: Iterable[str], *, good_reply: bool = False) -> bytes:
    shortest = _SHORTEST_IN_A_GOOD_REPLY if good_reply else 1
    longest_first = sorted({each for each in secrets if len(each) >= shortest}, key=len, reverse=True)
    forms = [form for secret in longest_first for form in _forms(secret)]
    for form in forms:
        content = content.replace(form, _BLANK)
    plain = _unescaped(content)
    found = [form for form in map(_unescaped_form, forms) if form and form in plain]
    if not found:
        return content
    starts, kept, end = _starts(content), [], 0
    for match in re.finditer(b"|".join(map(re.escape, found)), plain):
        kept.append(content[end : starts[match.start()]])
        end = starts[match.end()]
    return _BLANK.join([*kept, content[end:]])


@lru_cache(maxsize=256)
def _forms(secret: str) -> list[bytes]:
    raw = secret.encode()
    encoded = {raw.hex().encode(), raw.hex().upper().encode(), json.dumps(secret)[1:-1].encode(), *_base64_forms(raw)}
    return [*sorted((form for form in encoded - {raw} if len(form) >= _SHORTEST_ENCODED), key=len, reverse=True), raw]


def _base64_forms(raw: bytes) -> Iterator[bytes]:
    """In a longer text it starts at one of three offsets, and shares its end characters with its neighbours."""
    for offset in range(3):
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            yield encode(bytes(offset) + raw)[(0, 2, 3)[offset] : (offset + len(raw)) * 4 // 3]


def _unescaped(content: bytes) -> bytes:
    """Only for comparing: a secret and its echo both come to this, even if the secret itself looks escaped."""
    if any(mark in content for mark in (b"\\", b"%", b"&", b"\0")):  # most replies have none, and may be megabytes
        for pattern in _PASSES:
            content = pattern.sub(_meaning, content)
    return content.replace(b"+", b" ")


_unescaped_form = lru_cache(maxsize=4096)(_unescaped)


def _starts(content: bytes) -> np.ndarray:
    """For each byte of the unescaped text, and for its end, where that starts in `content`."""
    starts = np.arange(len(content) + 1)
    for pattern in _PASSES:
        kept = np.ones(len(starts), bool)
        for match in pattern.finditer(content):
            kept[match.start() + len(_meaning(match)) : match.end()] = False
        starts, content = starts[kept], pattern.sub(_meaning, content)
    return starts


def _meaning(escape: re.Match[bytes]) -> bytes:
    if escape.re is _PADDED:
        return escape[1]
    if escape[3] is None:
        return bytes([int(escape[1] or escape[2], 16)])
    character = html.unescape(escape[3].decode()).encode()
    return character if len(character) == 1 else escape[0]
