"""The way to one target: its credentials, its connections, and the blanking of its secrets."""

import time
from dataclasses import replace

import httpx

from redloop.durations import format_duration
from redloop.errors import one_line
from redloop.outbox import oauth
from redloop.outbox.credentials import Credentials
from redloop.outbox.gate import GateShut
from redloop.outbox.redaction import redact
from redloop.outbox.side_calls import SideCalls
from redloop.outbox.transport import Reply, Transport
from redloop.protocols import BadReply
from redloop.schemas.secrets import Secrets
from redloop.schemas.states import Action
from redloop.schemas.targets import TargetSpec


class Channel:
    """One for each target in a process. Thread-safe. `key` is what `resources.targets.key_of` gives."""

    def __init__(self, spec: TargetSpec, key: str | None, side_calls: SideCalls) -> None:
        self._spec, self._secrets, self._side_calls = spec, Secrets.unpack(key), side_calls
        self._credentials = Credentials(spec, self._secrets)
        self._transport = Transport(self._credentials.tls(), self._credentials.proxy())
        self._login = oauth.Login()
        if spec.token_url:
            extras = str([spec.scope, spec.audience, spec.token_fields, spec.token_params, spec.token_headers])
            self._login = oauth.shared_login(spec.url, spec.token_url, spec.client_id, extras, key)
        self._tokens = self._login.tokens

    def authorise(self) -> Reply | None:
        """Gets or renews the OAuth token, if need be. Call it before the gate. A reply is the failure to get one."""
        if self._spec.token_url is None:
            return None
        with self._login.renewing:
            if self._tokens and not self._tokens[-1].is_due:
                return None
            failure = self._renew(in_body=self._login.secret_in_body)
            may_want_it_in_body = self._spec.client_id and not self._tokens
            if failure and failure.status in (400, 401) and may_want_it_in_body and self._renew(in_body=True) is None:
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

    def deliver(self, request: httpx.Request, *, deadline: float) -> Reply:
        """As `send`, for a request that a protocol has built. Some upload the picture on its own first."""
        wire = self._spec.wire
        if (upload := wire.upload_request(self._spec, request)) is None:
            return self.send(request, deadline=deadline)
        reply = self.send(upload, deadline=deadline)
        if not reply.is_success:
            return reply
        self._side_calls.record(Action.UPLOAD, upload, reply)
        try:
            return self.send(wire.call_request(self._spec, reply.body), deadline=deadline)
        except BadReply as error:
            return replace(reply, error=str(error))

    def get(self, url: str) -> Reply:
        """A model server's description of itself or its model."""
        request = httpx.Request("GET", url)
        if failure := self.authorise():
            return failure
        self._side_calls.wait_for_turn(Action.METADATA)
        reply = self.send(request, deadline=time.monotonic() + self._spec.timeout)
        self._side_calls.record(Action.METADATA, request, reply)
        return reply

    def close(self) -> None:
        self._transport.close()

    def _renew(self, *, in_body: bool) -> Reply | None:
        try:
            self._side_calls.wait_for_turn(Action.TOKEN)
        except GateShut as shut:
            return Reply(error=f"token_url may not be called for {format_duration(shut.seconds)}", connected=False)
        grant, asked_at = oauth.grant_for(self._spec, self._secrets), time.monotonic()
        request = oauth.token_request(self._spec, self._secrets, grant, in_body=in_body)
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
            login = "and the service account" if self._spec.service_account else "client_id and the key"
            error = f"token_url gave no token: {cause}; check it, {login}"
            reply = replace(reply, body=redact(reply.body, [grant]), error=error)
        reply = self._redacted(reply, None)
        self._side_calls.record(Action.TOKEN, httpx.Request("POST", str(self._spec.token_url)), reply)
        return None if token else reply

    def _redacted(self, reply: Reply, used: oauth.AccessToken | None) -> Reply:
        good = reply.status is not None and reply.status < 300
        tokens = {token.text for token in (used, *self._tokens.copy()) if token}
        known, possible = self._credentials.known_secrets | tokens, self._credentials.possible_secrets | tokens
        error = reply.error and one_line(
            redact(reply.error.encode(errors="replace"), possible).decode(errors="replace")
        )
        return replace(reply, body=redact(reply.body, known if good else possible, good_reply=good), error=error)
