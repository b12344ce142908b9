"""How a target is reached, and how redloop proves who it is."""

import re
from typing import Annotated, Any, Self

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key
from pydantic import Field, field_validator, model_validator

from redloop.schemas.fields import PLAIN_TEXT, Address, Name, RequestModel, http_url
from redloop.schemas.pairs import HEADERS, Headers, Parameters
from redloop.schemas.secrets import PLACEHOLDER, Replace, Sensitive

TRANSPORT_HEADERS = {"content-length", "transfer-encoding", "connection", "accept-encoding", "expect", "upgrade"}
_PEM: dict[str, Any] = {"contentMediaType": "application/x-pem-file"}

Pem = Annotated[str, Field(min_length=1, max_length=1_000_000)]
Line = Annotated[str, Field(min_length=1, max_length=2000, pattern=PLAIN_TEXT)]


def _whole(text: str, replace: Replace) -> str:
    return replace("secret", text)


def _proxy_login(text: str, replace: Replace) -> str:
    scheme, _, rest = text.partition("://")
    login, at, host = rest.rpartition("@")
    return f"{scheme}://{replace('password', login)}@{host}" if at else text


class Access(RequestModel):
    auth_header: str | None = Field(
        None,
        max_length=100,
        pattern=r"^[A-Za-z0-9_-]+(: ?[A-Za-z0-9_-]+)?$",
        description="Where the key goes: a header's name, or a name and a scheme, as in 'Authorization: Bearer'",
    )
    auth_param: Name | None = Field(None, description="The query parameter that takes the key, in place of a header")
    username: Annotated[Line | None, Sensitive(_whole)] = Field(
        None, repr=False, description="For basic authentication. The key is the password"
    )
    token_url: Address | None = Field(
        None, description="For OAuth client credentials: where tokens come from. The key is the client's secret"
    )
    client_id: Line | None = Field(None, description="For OAuth: the client's id")
    scope: Line | None = Field(None, description="For OAuth: the scopes to ask for, with spaces between them")
    audience: Line | None = Field(None, description="For OAuth: the audience to ask for, if the issuer needs one")

    headers: Headers = Field(
        [], repr=False, description="Further headers, each as 'Name: value'", json_schema_extra={"x-flag": "header"}
    )
    params: Parameters = Field(
        [], repr=False, description="Query parameters, each as name=value", json_schema_extra={"x-flag": "param"}
    )

    proxy: Annotated[Line | None, Sensitive(_proxy_login)] = Field(
        None, repr=False, examples=["http://proxy.example:3128"], description="An HTTP proxy to go through"
    )
    ca_cert: Pem | None = Field(
        None, description="The certificate authority to trust in place of the system's, as PEM", json_schema_extra=_PEM
    )
    client_cert: Pem | None = Field(None, description="A client certificate, as PEM", json_schema_extra=_PEM)
    client_key: Annotated[Pem | None, Sensitive(_whole)] = Field(
        None, repr=False, description="The client certificate's private key, as PEM", json_schema_extra=_PEM
    )

    @field_validator("headers")
    @classmethod
    def _not_the_transports(cls, texts: list[str]) -> list[str]:
        for name, _ in HEADERS.split(texts):
            if name.lower() in TRANSPORT_HEADERS:
                raise ValueError(f"redloop sets {name} itself; leave it out")
        return texts

    @field_validator("proxy")
    @classmethod
    def _an_http_proxy(cls, text: str | None) -> str | None:
        if text is not None:
            address = re.sub(r"^http://\{hidden(:[0-9]+)?\}@", "http://", text)
            url = http_url(address)
            if url.scheme != "http" or url.raw_path != b"/" or url.fragment or PLACEHOLDER.search(address):
                raise ValueError("write it like http://host:port or http://user:password@host:port")
        return text

    @field_validator("ca_cert", "client_cert")
    @classmethod
    def _certificates_only(cls, text: str | None) -> str | None:
        if text is None:
            return None
        if "PRIVATE KEY" in text:
            raise ValueError("it holds a private key, which belongs in client_key")
        try:
            certificates = x509.load_pem_x509_certificates(text.encode())
        except (ValueError, x509.InvalidVersion) as error:
            raise ValueError("expected a certificate as PEM text, from -----BEGIN CERTIFICATE-----") from error
        return "".join(each.public_bytes(Encoding.PEM).decode() for each in certificates)

    @model_validator(mode="after")
    def _one_way_in(self) -> Self:
        ways = [name for name in ("auth_header", "auth_param", "username") if getattr(self, name)]
        if len(ways) > 1 or (self.username and self.token_url):
            raise ValueError(f"the key goes in one place, and {' and '.join([*ways, 'token_url'][:2])} are both set")
        if bool(self.token_url) != bool(self.client_id) or ((self.scope or self.audience) and not self.token_url):
            raise ValueError("OAuth needs both token_url and client_id")
        if bool(self.client_cert) != bool(self.client_key):
            raise ValueError("a client certificate needs both client_cert and client_key")
        if self.client_cert and self.client_key and not PLACEHOLDER.fullmatch(self.client_key):
            _check_pair(self.client_cert, self.client_key)
        return self


def _check_pair(certificate: str, key: str) -> None:
    try:
        private = load_pem_private_key(key.encode(), password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm) as error:
        raise ValueError("client_key must be a private key as PEM text, with no passphrase") from error
    if private.public_key() != x509.load_pem_x509_certificate(certificate.encode()).public_key():
        raise ValueError("client_key is not the key of client_cert")
