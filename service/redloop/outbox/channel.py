"""The way to one target: its credentials, its connections, and the blanking of its secrets."""

import time
from collections.abc import Callable
from dataclasses import replace

import httpx

from redloop.errors import one_line
from redloop.outbox import oauth
from redloop.outbox.credentials import Credentials, own_headers
from redloop.outbox.redaction import redact
from redloop.outbox.transport import Reply, Transport
from redloop.schemas.secrets import Secrets
from redloop.schemas.states import Action
from redloop.schemas.targets import TargetSpec

Record = Callable[[Action, httpx.Request, Reply], None]
"""Puts a call that passes no gate in the audit log. It is given no secret."""


class Channel:
    """One for each target in a process. Thread-safe. `key` is what `resources.targets.key_of` gives."""

    def __init__(self, spec: TargetSpec, key: str | None, record: Record) -> None:
        self._spec, self._secrets, self._record = spec, Secrets.unpack(key), record
        self._credentials = Credentials(spec, self._secrets)
        self._transport = Transport(self._credentials.tls(), self._credentials.proxy())
        self._login = oauth.Login()
        if spec.token_url:
            self._login = oauth.shared_login(spec.url, spec.token_url, spec.client_id, spec.scope, spec.audience, key)
        self._tokens = self._login.tokens

    def authorise(self) -> Reply | None:
        """Gets or renews the OAuth token, if need be. Call it before the gate. A reply is the failure to get one."""
        if self._spec.token_url is None:
            return None
        with self._login.renewing:
            if self._tokens and not self._tokens[-1].is_due:
                return None
            failure = self._renew(in_body=self._login.secret_in_body)
            if failure and failure.status in (400, 401) and not self._tokens and self._renew(in_body=True) is None:
                self._login.secret_in_body, failure = True, None
            return failure

    def send(self, request: httpx.Request, *, deadline: float) -> Reply:
        """At most once. `deadline` is on `time.monotonic`. The reply holds no secret."""
        token = self._tokens[-1] if self._tokens else None
        if self._spec.token_url and token is None:  # the client's secret must never go in a token's place
            return Reply(error="there is no OAuth token yet", connected=False)
        signed = self._credentials.signed(request, token.text if token else None)
        reply = self._redacted(self._transport.exchange(signed, deadline=deadline), token)
        if token and reply.status == 401:
            token.refused = True
            return replace(reply, token_expired=not token.on_trial)
        if token and reply.status is not None:
            token.on_trial = False
        return reply

    def get(self, url: str) -> Reply:
        """A model server's description of itself or its model."""
        request = httpx.Request("GET", url)
        if failure := self.authorise():
            return failure
        reply = self.send(request, deadline=time.monotonic() + self._spec.timeout)
        self._record(Action.METADATA, request, reply)
        return reply

    def close(self) -> None:
        self._transport.close()

    def _renew(self, *, in_body: bool) -> Reply | None:
        request, asked_at = oauth.token_request(self._spec, self._secrets.key, in_body=in_body), time.monotonic()
        request.headers = own_headers(request)
        reply = self._transport.exchange(request, deadline=asked_at + self._spec.timeout)
        token = None
        if reply.status is not None and reply.status < 300:
            token = oauth.granted(
                reply.body, asked_at=asked_at, on_trial=bool(self._tokens and self._tokens[-1].refused)
            )
            # Such a reply may hold further tokens under any name, so none of it is kept.
            reply = replace(reply, body=b"", error=None if token else reply.error or "its reply has no access_token")
        if token:
            self._tokens.append(token)
        else:
            cause = reply.error or f"HTTP {reply.status}"
            reply = replace(reply, error=f"token_url gave no token: {cause}; check it, client_id and the key")
        reply = self._redacted(reply, None)
        self._record(Action.TOKEN, oauth.token_request(self._spec, None, in_body=False), reply)
        return None if token else reply

    def _redacted(self, reply: Reply, used: oauth.AccessToken | None) -> Reply:
        good = reply.status is not None and reply.status < 300
        tokens = {token.text for token in (used, *self._tokens.copy()) if token}
        known, possible = self._credentials.known_secrets | tokens, self._credentials.possible_secrets | tokens
        error = reply.error and one_line(
            redact(reply.error.encode(errors="replace"), possible).decode(errors="replace")
        )
        return replace(reply, body=redact(reply.body, known if good else possible, good_reply=good), error=error)
