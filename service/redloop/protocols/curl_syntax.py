"""Splits pasted text into curl commands, and each into its options."""

import argparse
import re
import shlex
from typing import NoReturn

from redloop.errors import one_line
from redloop.protocols.template import BASE64
from redloop.schemas.fields import http_url

_WITH_A_VALUE = {
    "headers": "-H --header",
    "form": "-F --form --form-string",
    "data": "-d --data --data-raw --data-binary --data-ascii --data-urlencode --json",
    "upload": "-T --upload-file",
    "method": "-X --request",
    "url": "--url",
    "query": "--url-query",
    "user": "-u --user",
    "bearer": "--oauth2-bearer",
    "agent": "-A --user-agent",
    "cookie": "-b --cookie",
    "referer": "-e --referer",
    "proxy": "-x --proxy",
    "proxy_user": "-U --proxy-user",
    "ca_cert": "--cacert",
    "client_cert": "-E --cert",
    "client_key": "--key",
    "timeout": "-m --max-time",
    "unused": "-o --output -w --write-out -D --dump-header --connect-timeout --retry --retry-delay --noproxy",
}
_SWITCHES = {
    "insecure": "-k --insecure",
    "unused_switch": "-s --silent -S --show-error -v --verbose -i --include -L --location -f --fail --fail-with-body "
    "-g --globoff -N --no-buffer --compressed --http1.1 --http2 --basic --no-progress-meter",
}
_ENCODED_PICTURE = re.compile(
    r"(?:iVBORw0KGgo|/9j/|R0lGOD|UklGR)[\w+/=]*(?:\.\.\.)?|\$\([^()]{0,200}base64[^()]{0,200}\)|`[^`\n]{0,200}base64[^`\n]{0,200}`"
)


def curl_commands(text: str) -> list[argparse.Namespace]:
    return [_options(line) for line in re.split(r"(?m)^[ \t]*(?:\$ )?curl(?:\.exe)?\s", joined_and_marked(text))[1:]]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError("one of its options is unknown or lacks its value")


def joined_and_marked(text: str) -> str:
    """With continued lines joined, and a mark in the place of any picture in base64."""
    joined = re.sub(r"[\\^`][ \t]*\r?\n", " ", text)
    return _ENCODED_PICTURE.sub(_picture_place, joined)


def _picture_place(found: re.Match[str]) -> str:
    before = found.string[max(found.start() - 1, 0) : found.start()]
    return found[0] if before.isalnum() or (before == " " and found[0][0] not in "$`") else BASE64


def _options(line: str) -> argparse.Namespace:
    parser = _Parser(add_help=False, allow_abbrev=False)
    for name, flags in _WITH_A_VALUE.items():
        parser.add_argument(*flags.split(), dest=name, action="append", default=[])
    for name, flags in _SWITCHES.items():
        parser.add_argument(*flags.split(), dest=name, action="store_true")
    if len(line) > 200_000:
        raise ValueError("it is too long; put BASE64 in the place of the picture")
    words = shlex.split(re.sub(r"(?<=\s)\$'", "'", line))
    end = next((place for place, word in enumerate(words) if word in ("|", ">", ";", "&&", "#")), None)
    options, others = parser.parse_known_args(words[:end])
    if unknown := [word for word in others if word.startswith("-")]:
        option = unknown[0].partition("=")[0] if unknown[0].startswith("--") else unknown[0][:2]
        raise ValueError(f"redloop has no setting for {one_line(option, 40)}; leave it out")
    if len(addresses := options.url + others) != 1:
        raise ValueError(f"expected one address, and found {len(addresses)}; check its quotes")
    if "$" in addresses[0].partition("?")[0]:
        raise ValueError("its address has a variable; write the address out")
    options.url = http_url(addresses[0] if "://" in addresses[0] else f"http://{addresses[0]}")
    return options
