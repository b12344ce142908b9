"""Blanks secrets in what a server sends back, however it has escaped or encoded them."""

import base64
import re
from collections.abc import Iterable
from functools import lru_cache
from html.entities import html5

_BLANK = b"[key]"
_SHORTEST_IN_A_GOOD_REPLY = 8  # a shorter one could be part of a number or a class's name
_SHORTEST_ENCODED = 8


def redact(content: bytes, secrets: Iterable[str], *, good_reply: bool = False) -> bytes:
    shortest = _SHORTEST_IN_A_GOOD_REPLY if good_reply else 1
    for secret in sorted({each for each in secrets if len(each) >= shortest}, key=len, reverse=True):
        content = _pattern(secret).sub(_BLANK, content)
    return content


@lru_cache(maxsize=256)
def _pattern(secret: str) -> re.Pattern[bytes]:
    """Matches the secret, its hex and its base64, with any of their characters escaped."""
    raw = secret.encode()
    encoded = {raw.hex(), raw.hex().upper(), *_base64_forms(raw)}
    forms = [secret, *sorted((form for form in encoded if len(form) >= _SHORTEST_ENCODED), key=len, reverse=True)]
    # Each branch starts with a literal, which lets the search skip all other bytes quickly.
    branches = [start + b"".join(map(_any_spelling, form[1:])) for form in forms for start in _spellings(form[0])]
    return re.compile(b"|".join(branches))


def _base64_forms(raw: bytes) -> Iterable[str]:
    """In a longer text it starts at one of three offsets, and shares its end characters with its neighbours."""
    for offset in range(3):
        text = base64.b64encode(bytes(offset) + raw).decode()
        inner = text[(0, 2, 3)[offset] : (offset + len(raw)) * 4 // 3]
        yield from (inner, inner.replace("+", "-").replace("/", "_"))


@lru_cache(maxsize=512)
def _any_spelling(character: str) -> bytes:
    return rb"\x00?(?:" + b"|".join(_spellings(character)) + b")"  # UTF-16 has a zero between the characters


def _spellings(character: str) -> list[bytes]:
    """As JSON, a URL, HTML or a repr writes it, also where one of those is nested in another."""
    code, literal = ord(character), re.escape(character.encode())
    percent = b"%".join(b"(?:25){0,2}(?i:%02x)" % byte for byte in character.encode())
    escaped = b"" if character.isalnum() else b"|" + literal
    entities = "".join(f"|{re.escape(name)}" for name in _entities(character)).encode()
    return [
        rb"\\\\{0,7}(?:(?i:u%04x|x%02x)%b)" % (code, code, escaped),
        b"%" + percent,
        rb"&(?:amp;)?(?:#0{0,4}%d;|#(?i:x0{0,4}%x);%b)" % (code, code, entities),
        literal,
        *([rb"\+"] if character == " " else [b" "] if character == "+" else []),
    ]


@lru_cache(maxsize=512)
def _entities(character: str) -> list[str]:
    return [name for name, text in html5.items() if text == character and name.endswith(";")]
