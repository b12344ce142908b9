"""OAuth 2 client credentials (RFC 6749, section 4.4): the requests for a token, and what a reply grants."""

import math
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from functools import lru_cache

import httpx
from pydantic import BaseModel, Field, ValidationError

from redloop.outbox.credentials import client_login
from redloop.schemas.targets import TargetSpec

_LONGEST_MARGIN = 60.0


class _Grant(BaseModel):
    access_token: str = Field(pattern=r"^[!-~]+$", max_length=16_384)
    expires_in: float | None = Field(None, ge=0)


@dataclass
class AccessToken:
    text: str = field(repr=False)
    renew_at: float  # on time.monotonic
    on_trial: bool  # it replaces one that was refused, and has not been accepted yet
    refused: bool = False

    @property
    def is_due(self) -> bool:
        return self.refused or time.monotonic() >= self.renew_at


@dataclass
class Login:
    """One client's standing with its issuer."""

    tokens: deque[AccessToken] = field(default_factory=lambda: deque(maxlen=2))  # the one before may still be echoed
    secret_in_body: bool = False
    renewing: threading.Lock = field(default_factory=threading.Lock)


@lru_cache(maxsize=256)
def shared_login(*settings: str | None) -> Login:
    """Issuers ration tokens, so every channel of this process with the same settings uses the same one."""
    return Login()


def token_request(spec: TargetSpec, secret: str | None, *, in_body: bool) -> httpx.Request:
    """Issuers must take the client's secret as a basic login, but some take it only in the body."""
    fields = {"grant_type": "client_credentials", "scope": spec.scope, "audience": spec.audience}
    headers = {}
    if secret is not None and in_body:
        fields |= {"client_id": spec.client_id, "client_secret": secret}
    elif secret is not None:
        headers["Authorization"] = f"Basic {client_login(str(spec.client_id), secret)}"
    given = {name: value for name, value in fields.items() if value is not None}
    return httpx.Request("POST", str(spec.token_url), headers=headers, data=given)


def granted(body: bytes, *, asked_at: float, on_trial: bool) -> AccessToken | None:
    try:
        grant = _Grant.model_validate_json(body)
    except ValidationError:
        return None
    life = grant.expires_in or math.inf
    return AccessToken(grant.access_token, asked_at + life - min(life / 3, _LONGEST_MARGIN), on_trial)
