"""Adds a target's key, headers and certificates to what is sent."""

import base64
import json
import re
import ssl
import tempfile
from functools import cache
from importlib.metadata import version
from urllib.parse import unquote, urlencode

import httpcore
import httpx

from redloop.schemas.pairs import FIELDS, HEADERS
from redloop.schemas.secrets import KEY, PLACEHOLDER, Secrets, looks_secret
from redloop.schemas.targets import TargetSpec

_PLACEHOLDER = re.compile(PLACEHOLDER.pattern.encode())
_SHORTEST_HIDDEN = 4  # blanking "1" or "en" would make a server's complaint unreadable
# A compressed reply could be of any size.
_OWN_HEADERS = {"User-Agent": f"redloop/{version('redloop')}", "Accept": "*/*", "Accept-Encoding": "identity"}


class Credentials:
    def __init__(self, spec: TargetSpec, secrets: Secrets) -> None:
        self._spec, self._secrets = spec, secrets
        self._headers = [(name, secrets.fill(value)) for name, value in HEADERS.split(spec.headers)]
        self._params = [(name, secrets.fill(value)) for name, value in FIELDS.split(spec.params)]
        values = spec.sensitive_values()
        self._placeholders = {found[0].encode() for _, text in values for found in PLACEHOLDER.finditer(text)}
        placed = any(KEY in text for _, text in values)
        self._adds_key = not placed or any((spec.auth_header, spec.auth_param, spec.username, spec.token_url))

        # No server sees the client's private key, so none can echo it.
        hidden = [
            (name, secrets.fill(text)) for name, text in values if text in secrets.hidden and text != spec.client_key
        ]
        hidden += [
            (name, part) for name, text in hidden for part in re.split(r"[ :;=]+", unquote(text)) if _is_token(part)
        ]
        self.known_secrets = {text for name, text in hidden if looks_secret(name, text)} | {secrets.key or ""}
        self.known_secrets = {
            text for text in self.known_secrets if len(text) >= _SHORTEST_HIDDEN or text == secrets.key
        }
        self.possible_secrets = self.known_secrets | {text for _, text in hidden if len(text) >= _SHORTEST_HIDDEN}
        if spec.username:
            self._basic = basic_login(secrets.fill(spec.username), secrets.key or "")
            self.known_secrets.add(self._basic)
        if login := self._proxy_login():
            self.known_secrets |= {login[1], basic_login(*login)}
        self.possible_secrets |= self.known_secrets

    def signed(self, request: httpx.Request, token: str | None = None) -> httpx.Request:
        """A copy to send, and never to log. `token` takes the key's place under OAuth."""
        spec, key = self._spec, token or (self._secrets.key if self._adds_key else None)
        headers, params = own_headers(request), list(self._params)
        for name, value in self._headers:
            if name.lower() != "content-type" or headers.get(name, "multipart").partition("/")[0] != "multipart":
                headers[name] = value
        if spec.username:
            headers["Authorization"] = f"Basic {self._basic}"
        elif key and spec.auth_param:
            params.append((spec.auth_param, key))
        elif key:
            default = "Authorization: Bearer" if token else spec.wire.auth_header
            name, _, scheme = (spec.auth_header or default).partition(":")
            headers[name] = f"{scheme} {key}".strip()
        url = request.url.copy_with(query=urlencode(params).encode()) if params else request.url
        headers.pop("Content-Length", None)
        return httpx.Request(request.method, url, headers=headers, content=self._filled(request))

    def tls(self) -> ssl.SSLContext:
        spec = self._spec
        if not (spec.ca_cert or spec.client_cert):
            return _system_tls()
        context = ssl.create_default_context(cadata=spec.ca_cert)
        if spec.client_cert and spec.client_key:
            with tempfile.NamedTemporaryFile("w") as file:  # OpenSSL takes only a path; only we may read it
                file.write(f"{spec.client_cert}\n{self._secrets.fill(spec.client_key)}\n")
                file.flush()
                context.load_cert_chain(file.name)
        return context

    def proxy(self) -> httpcore.Proxy | None:
        if self._spec.proxy is None:
            return None
        url, login = httpx.URL(self._secrets.fill(self._spec.proxy)), self._proxy_login()
        headers = {"Proxy-Authorization": f"Basic {basic_login(*login)}"} if login else {}
        return httpcore.Proxy(str(url.copy_with(userinfo=b"")), headers=list(headers.items()))

    def _proxy_login(self) -> tuple[str, str] | None:
        url = httpx.URL(self._secrets.fill(self._spec.proxy or ""))
        return (url.username, url.password) if url.userinfo else None

    def _filled(self, request: httpx.Request) -> bytes:
        if not (self._spec.template or self._spec.form) or not self._placeholders:
            return request.content

        def value(found: re.Match[bytes]) -> bytes:
            if found[0] not in self._placeholders:
                return found[0]
            text = self._secrets.value_of(found[0].decode())
            return (json.dumps(text)[1:-1] if self._spec.template else text).encode()

        return _PLACEHOLDER.sub(value, request.content)


def own_headers(request: httpx.Request) -> httpx.Headers:
    return httpx.Headers([*request.headers.multi_items(), *_OWN_HEADERS.items()])


def basic_login(name: str, password: str) -> str:
    return base64.b64encode(f"{name}:{password}".encode()).decode()


def _is_token(text: str) -> bool:
    return looks_secret("", text)


@cache
def _system_tls() -> ssl.SSLContext:
    return ssl.create_default_context()
