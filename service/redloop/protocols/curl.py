"""Turns a curl line that works into a target's settings. It runs nothing, and expands no variable."""

import argparse
import base64
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl

from pydantic_core import from_json

from redloop.errors import one_line
from redloop.protocols.curl_syntax import curl_commands, joined_and_marked
from redloop.protocols.template import BASE64, DATA_URL, rewrite_texts
from redloop.schemas.access import TRANSPORT_HEADERS
from redloop.schemas.fields import http_url
from redloop.schemas.pairs import FIELDS, HEADERS
from redloop.schemas.secrets import KEY, Replace, is_secret_name

ReadFile = Callable[[str], str]
NamedValues = list[tuple[str, str]]

_PICTURE_FIELD = re.compile(r"image|img|photo|picture|b64|base64|^(content|data|file|bytes|inputs?)$", re.IGNORECASE)
_STAND_IN = re.compile(
    r"\$\{?[A-Za-z_]\w*\}?|\$\(.*\)|%\w+%|<.*>|\{\{?\w+\}?\}|(?i:your[_ -].*)|(?:[A-Z]+_)*(?:KEY|TOKEN)"
)
_VARIABLE = re.compile(r"(?<!\w)\$[{(A-Z]")
_MODEL_ROUTES = {
    "oip": r"(.*)/v2/models/([^/]+)(?:/versions/([^/]+))?/infer",
    "tfserving": r"(.*)/v1/models/([^/]+)(?:/versions/([^/]+))?:predict",
    "mlflow": r"(.*)/invocations",
}


@dataclass
class CurlReading:
    settings: dict[str, Any] = field(default_factory=dict, repr=False)
    key: str | None = field(default=None, repr=False)
    notes: list[str] = field(default_factory=list)

    def take_key(self, text: str) -> None:
        if _STAND_IN.fullmatch(text):
            self.notes.append("The curl line has only a stand-in for the key, so give the key apart.")
        else:
            self.key = text


def read_curl(text: str, read_file: ReadFile | None = None) -> CurlReading:
    """One line, or for OAuth also the line that gets a token. Raises ValueError, which never quotes a value."""
    lines = curl_commands(text)
    for_tokens = [line for line in lines if any("client_credentials" in part for part in line.data + line.form)]
    queries = [line for line in lines if not any(line is each for each in for_tokens)]
    if len(queries) != 1 or len(for_tokens) > 1:
        raise ValueError("expected one line that starts with curl and sends a picture, and at most one for a token")
    reading = _query(queries[0], read_file)
    if for_tokens:
        _oauth(for_tokens[0], reading)
    return reading


def _query(line: argparse.Namespace, read_file: ReadFile | None) -> CurlReading:
    reading = CurlReading({"url": _bare(line)})
    headers = HEADERS.split(line.headers)
    for name, values in (("User-Agent", line.agent), ("Cookie", line.cookie), ("Referer", line.referer)):
        headers += [(name, value) for value in values]
    headers += [("Authorization", f"Bearer {token}") for token in line.bearer]
    content_type = next((value for name, value in headers if name.lower() == "content-type"), "")
    headers = [(name, value) for name, value in headers if name.lower() not in {*TRANSPORT_HEADERS, "content-type"}]
    params = line.url.params.multi_items() + FIELDS.split(line.query)

    settings = reading.settings
    settings |= _body(line, reading, content_type, read_file)
    if settings["protocol"] == "raw" and content_type and not content_type.startswith("image/"):
        headers.append(("Content-Type", content_type))
    if settings["protocol"] in ("upload", "raw", "template"):
        if (method := (line.method or ["PUT" if line.upload else "POST"])[-1].upper()) != "POST":
            settings["method"] = method
        if re.search(r"jpe?g", " ".join([content_type, *line.form, *line.data, *line.upload]), re.IGNORECASE):
            reading.notes.append("Pictures will be sent as PNG. If the service takes only JPEG, set format to jpeg.")

    _find_key(line, reading, headers, params)
    for name, pairs, kind in (("headers", headers, HEADERS), ("params", params, FIELDS)):
        if pairs:
            settings[name] = [kind.join(field, _written_out(field, value)) for field, value in pairs]
    _rewrite_body(settings, _written_out)
    _connection(line, reading, read_file)
    return reading


def _written_out(name: str, text: str) -> str:
    if _VARIABLE.search(text):
        raise ValueError(f"{one_line(name, 40)} has a variable; write its value out")
    return text


def _rewrite_body(settings: dict[str, Any], replace: Replace) -> None:
    if "form" in settings:
        settings["form"] = FIELDS.rewrite(settings["form"], replace)
    if "template" in settings:
        settings["template"] = json.dumps(rewrite_texts(json.loads(settings["template"]), replace), ensure_ascii=False)


def _bare(line: argparse.Namespace) -> str:
    return str(line.url.copy_with(userinfo=b"", query=None, fragment=None))


def _body(
    line: argparse.Namespace, reading: CurlReading, content_type: str, read_file: ReadFile | None
) -> dict[str, Any]:
    url = reading.settings["url"]
    if line.form:
        return _upload(FIELDS.split(line.form), url)
    body = "&".join(line.data)
    is_json_file = body.startswith("@") and ("json" in content_type or body.lower().endswith(".json"))
    if line.upload or (body.startswith("@") and not is_json_file):
        return {"protocol": "raw"}
    served = _model_server(url)
    if served and (served["protocol"] == "oip" or BASE64 not in body):
        return served
    if is_json_file:
        if read_file is None or body == "@-":
            raise ValueError("its body is in a file; paste the JSON in the file's place")
        body = joined_and_marked(read_file(body[1:]))
    if not body:
        raise ValueError("it sends no picture; expected -F, --data-binary or -d")
    return {"protocol": "template", "template": _template(body)}


def _upload(fields: NamedValues, url: str) -> dict[str, Any]:
    files = [name for name, value in fields if value.startswith("@")]
    if len(files) != 1:
        raise ValueError(f"expected one file, as in -F file=@photo.png, and found {len(files)}")
    if files == ["npz"] and (route := re.fullmatch(r"(.*)/([^/]+)/logits", url)):
        return {"protocol": "competition", "url": route[1], "task": route[2]}
    form = [FIELDS.join(name, _form_value(value)) for name, value in fields if not value.startswith("@")]
    return {"protocol": "upload", "input_name": files[0]} | ({"form": form} if form else {})


def _form_value(text: str) -> str:
    """Without the type and the quotes that curl takes off."""
    value = text.partition(";type=")[0]
    return value[1:-1].replace('\\"', '"') if re.fullmatch(r'".*"', value) else value


def _model_server(url: str) -> dict[str, Any]:
    for protocol, route in _MODEL_ROUTES.items():
        if found := re.fullmatch(route, url):
            parts = zip(("url", "model", "model_version"), found.groups(), strict=False)
            return {"protocol": protocol} | {name: part for name, part in parts if part}
    return {}


def _template(body: str) -> str:
    try:
        document = from_json(re.sub(r"(:\s*)(BASE64\w*|\{base64\})(?=\s*[,}\]])", rf'\1"{BASE64}"', body))
    except ValueError as error:
        raise ValueError("its body is not JSON, a form with a file, or a picture's file") from error
    tests: list[Callable[[str, str], object]] = [
        lambda _, text: BASE64 in text or DATA_URL in text or text.startswith("data:image"),
        lambda _, text: text.lower() not in ("base64", "b64") and re.search("base.?64|b64", text, re.IGNORECASE),
        lambda _, text: text == "BASE64",
        lambda name, text: _PICTURE_FIELD.search(name) and "://" not in text,
    ]
    for is_picture in tests:
        if len(marked := _marked(document, is_picture)) == 1:
            return marked[0]
    raise ValueError(f'the picture\'s place in its JSON is not clear; write "{BASE64}" there')


def _marked(document: Any, is_picture: Callable[[str, str], object]) -> list[str]:
    """The template, once for each text that could be the picture."""
    places = []

    def mark(name: str, text: str) -> str:
        if not is_picture(name, text):
            return text
        places.append(name)
        return DATA_URL if text.startswith("data:") or DATA_URL in text else BASE64

    return [json.dumps(rewrite_texts(document, mark), ensure_ascii=False)] * len(places)


def _find_key(line: argparse.Namespace, reading: CurlReading, headers: NamedValues, params: NamedValues) -> None:
    """Takes the key out of the first place that has one. Other secrets stay, to be hidden with their settings."""
    settings = reading.settings
    named = sorted(
        (pair for pair in headers if is_secret_name(pair[0]) and pair[0].lower() != "cookie"),
        key=lambda pair: pair[0].lower() != "authorization",
    )
    if login := _login(line):
        name, _, password = login.partition(":")
        if password:
            settings["username"] = _written_out("its login", name)
        elif login.endswith(":") and not _STAND_IN.fullmatch(name):  # the key is the name
            settings["auth_header"], password = "Authorization: Basic", base64.b64encode(login.encode()).decode()
        else:
            raise ValueError("write its login out, as -u name:password")
        headers[:] = [pair for pair in headers if pair[0].lower() != "authorization"]
        reading.take_key(password)
    elif named:
        headers.remove(named[0])
        name, value = named[0]
        scheme = re.fullmatch(r"([A-Za-z][\w-]*) +(.+)", value)
        settings["auth_header"] = f"{name}: {scheme[1]}" if scheme else name
        reading.take_key(scheme[2] if scheme else value)
    elif pair := next((pair for pair in params if is_secret_name(pair[0])), None):
        params.remove(pair)
        settings["auth_param"] = pair[0]
        reading.take_key(pair[1])
    else:
        _key_in_body(reading)


def _key_in_body(reading: CurlReading) -> None:
    taken: list[str] = []

    def take(name: str, text: str) -> str:
        if taken or not is_secret_name(name):
            return text
        taken.append(name)
        reading.take_key(text)
        return KEY

    _rewrite_body(reading.settings, take)


def _login(line: argparse.Namespace) -> str | None:
    if line.user or line.url.userinfo:
        return line.user[-1] if line.user else f"{line.url.username}:{line.url.password}"
    for name, value in HEADERS.split(line.headers):
        if name.lower() == "authorization" and value.startswith("Basic "):
            with suppress(ValueError):
                return base64.b64decode(value.removeprefix("Basic "), validate=True).decode()
    return None


def _connection(line: argparse.Namespace, reading: CurlReading, read_file: ReadFile | None) -> None:
    settings = reading.settings
    if line.timeout:
        settings["timeout"] = line.timeout[-1]
    if line.proxy:
        proxy = http_url(line.proxy[-1] if "://" in line.proxy[-1] else f"http://{line.proxy[-1]}")
        name, _, password = (line.proxy_user or [""])[-1].partition(":")
        settings["proxy"] = str(proxy.copy_with(username=name, password=password) if name else proxy)
    for name in ("ca_cert", "client_cert", "client_key"):
        if (paths := getattr(line, name)) and read_file:
            settings[name] = read_file(paths[-1])
        elif paths:
            reading.notes.append(f"The curl line names a file for {name}. Paste that file's text there.")
    if line.insecure:
        reading.notes.append("redloop always checks a server's certificate. If it is self-signed, give it as ca_cert.")


def _oauth(line: argparse.Namespace, reading: CurlReading) -> None:
    body = "&".join(line.data)
    fields = from_json(body) if body.startswith("{") else dict(parse_qsl(body) + FIELDS.split(line.form))
    name, _, secret = (_login(line) or "").partition(":")
    given = {"client_id": name} | {name: fields[name] for name in ("client_id", "scope", "audience") if name in fields}
    _written_out("client_id", str(given["client_id"]))
    reading.settings |= given | {"token_url": _bare(line)}
    reading.key, reading.notes = None, [note for note in reading.notes if "stand-in" not in note]
    reading.take_key(str(fields.get("client_secret", secret)) or KEY)
