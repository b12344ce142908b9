"""How to reach a target, what it takes and what it gives."""

import re
from collections.abc import Callable
from datetime import datetime
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    SecretStr,
    SerializerFunctionWrapHandler,
    create_model,
    model_serializer,
    model_validator,
)
from pydantic_core import to_json

from redloop.protocols.registry import PROTOCOLS, ProtocolOptions
from redloop.schemas.access import Access, unusual_scheme
from redloop.schemas.fields import Duration, Name, RequestModel, ResponseModel
from redloop.schemas.limits import GateView, Limits
from redloop.schemas.secrets import KEY, PLACEHOLDER, Secrets, Sensitive, is_secret_name, looks_secret
from redloop_models.core.outputs import MAX_CLASSES as MAX_CLASSES
from redloop_models.core.outputs import Output as Output

# Stored campaigns are found by a digest of these, in this order. Any other setting that counts comes after them.
_IDENTITY_ORDER = ["url", "protocol", "task", "model", "layout", "dtype", "range", "mean", "std"]
_IDENTITY_ORDER += ["input_name", "output_name", "output", "classes", "class_names"]
LEARNT = {
    name
    for name, field in ProtocolOptions.model_fields.items()
    if isinstance(field.json_schema_extra, dict) and field.json_schema_extra.get("readOnly")
}
"""The settings that redloop finds out for itself."""
_SAME_TARGET = {*Limits.model_fields, *Access.model_fields, *LEARNT}
_SAME_TARGET |= {"submit", "timeout", "batch_size", "binary", "poll", "poll_done"}
_SAME_TARGET -= {"headers", "params"}  # either may choose the model
_PLAIN_HEADERS = {"accept", "accept-language", "content-type", "user-agent"}


def _sendable(key: SecretStr) -> SecretStr:
    text = key.get_secret_value().strip()
    if not re.fullmatch(r"[ -~]{1,4096}", text):
        raise ValueError("a key goes in a header, so it must be one line of printable ASCII")
    return SecretStr(text)


Key = Annotated[SecretStr, AfterValidator(_sendable)]


def _shows_nothing(name: str, text: str) -> bool:
    return bool(PLACEHOLDER.fullmatch(text)) or name.lower() in _PLAIN_HEADERS


def _for_forms(schema: dict[str, Any]) -> None:
    """`x-group` is a setting's part of the form. `x-protocols` lists the protocols that have it, if not all do."""
    schema["x-protocols"] = {name: protocol.__doc__ for name, protocol in PROTOCOLS.items()}
    for name, field in schema["properties"].items():
        field["x-group"] = group_of(name)
        if owners := [each.name for each in PROTOCOLS.values() if name in each.settings()]:
            field["x-protocols"] = owners


def group_of(setting: str) -> str:
    if setting in Limits.model_fields or setting in ("timeout", "batch_size"):
        return "Limits"
    if setting in Access.model_fields or setting == "key":
        return "Access"
    of_replies: tuple[str, ...] = ("output_name", "output", "classes", "class_names", "poll", "poll_done")
    of_replies += ("synonyms", "answer_pattern", "box_format", "box_scale")
    return "Reply" if setting in of_replies else "Request"


class TargetSpec(Limits, Access, ProtocolOptions):
    model_config = ConfigDict(json_schema_extra=_for_forms)

    timeout: Duration = Field(60, gt=0, description="For a whole call, plus a second for each MB sent")
    poll: Name | None = Field(
        None,
        examples=["urls.get"],
        description="For a service that answers with a job: the path of its address in the reply, such as urls.get, "
        "or an address with paths in braces, such as /jobs/{id}. A Location header is followed without it",
    )
    poll_done: Name | None = Field(None, description="The status of a finished job, if it is an unusual word")

    @property
    def job_address(self) -> str | None:
        """Where a job is polled for, in the form of `poll`."""
        return self.wire.job_address(self) or self.poll

    @property
    def title(self) -> str:
        """A name for a target that was given none."""
        return f"{self.url.rstrip('/').partition('://')[2]} {self.task or self.model or ''}".strip()[:200]

    @property
    def identity(self) -> str:
        """What makes it the same target. Its limits and credentials can change while a campaign goes on."""
        settings = {name: value for name, value in self.identifying_settings().items() if name != "url"}
        return f"{self.url.rstrip('/')} {to_json(settings).decode()}"

    def identifying_settings(self) -> dict[str, Any]:
        public = self._rewritten(lambda _, name, text: "" if looks_secret(name, text) else text)
        given = public.model_dump(include=set(TargetSpec.model_fields) - _SAME_TARGET, exclude_defaults=True)
        return {name: given[name] for name in (*_IDENTITY_ORDER, *sorted(given)) if name in given}

    def without_secrets(self, secrets: Secrets) -> tuple["TargetSpec", Secrets]:
        """The spec to store, with placeholders, and what they stand for. Those already in it keep their values."""
        hidden: dict[str, str] = {}
        unused = (each for number in count(1) if (each := f"{{hidden:{number}}}") not in secrets.hidden)

        def hide(mark: Sensitive, name: str, text: str) -> str:
            if text in secrets.hidden:
                hidden[text] = secrets.hidden[text]
                return text
            if any(found != "key" for found in PLACEHOLDER.findall(text)):
                raise ValueError(f"{name} has a placeholder whose value is not stored; give the value itself")
            if text == secrets.key and mark.in_body:
                return KEY
            plain = not looks_secret(name, text) if mark.in_body else name.lower() in _PLAIN_HEADERS
            if plain or not text or KEY in text:
                return text
            hidden[placeholder := next(unused)] = text
            return placeholder

        return self._rewritten(hide), Secrets(secrets.key, hidden)

    def for_viewers(self) -> "TargetSpec":
        """A value can be a secret without looking like one, so only an admin sees those that are not in the vault."""
        return self._rewritten(lambda _, name, text: text if _shows_nothing(name, text) else "{hidden}")

    def hidden_values(self) -> set[tuple[str, str]]:
        """Each placeholder but the key's, with the setting that has it."""
        places = ((found[0], name) for name in _SENSITIVE for found in PLACEHOLDER.finditer(str(getattr(self, name))))
        return {place for place in places if place[0] != KEY}

    def sensitive_values(self) -> list[tuple[str, str]]:
        """The name and text of each value that is, or could be, a placeholder."""
        values: list[tuple[str, str]] = []

        def note(_: Sensitive, name: str, text: str) -> str:
            values.append((name, text))
            return text

        self._rewritten(note)
        return values

    def _rewritten(self, replace: Callable[[Sensitive, str, str], str]) -> "TargetSpec":
        settings = {name: getattr(self, name) for name in TargetSpec.model_fields}
        for name, mark in _SENSITIVE.items():
            if settings[name]:
                settings[name] = mark.rewrite(settings[name], partial(replace, mark))
        return TargetSpec.model_construct(**settings)


_SENSITIVE = {
    name: mark
    for name, field in TargetSpec.model_fields.items()
    for mark in field.metadata
    if isinstance(mark, Sensitive)
}


class NewTarget(TargetSpec):
    name: Name
    key: Key | None = Field(None, description="Write-only, and encrypted at rest")

    @model_validator(mode="before")
    @classmethod
    def _a_whole_header_holds_the_key(cls, given: Any) -> Any:
        """People type `X-API-Key: secret` where only the header's name belongs."""
        if not isinstance(given, dict) or not isinstance(header := given.get("auth_header"), str):
            return given
        name, typed, key = header.partition(":")[0], unusual_scheme(header), given.get("key")
        key = key.get_secret_value() if isinstance(key, SecretStr) else key
        if typed and not PLACEHOLDER.fullmatch(typed) and " " not in typed and key in (None, typed):
            return given | {"auth_header": name, "key": typed}
        if not is_secret_name(name) and (name == key or (key is None and looks_secret("", name))):
            raise ValueError("auth_header: give the header's name, such as X-API-Key, and give the key apart")
        return given

    @model_validator(mode="after")
    def _has_the_key_that_it_uses(self) -> Self:
        users = [name for name in ("username", "client_id") if getattr(self, name)]
        users += ["auth_param"] * bool(self.auth_param and not self.service_account)
        users += [name for name, text in self.sensitive_values() if KEY in text]
        if users and self.key is None:
            raise ValueError(f"key: {users[0]} needs the key")
        return self


if TYPE_CHECKING:
    _AnySettings = RequestModel
else:
    _AnySettings = create_model(
        "_AnySettings",
        __base__=RequestModel,
        **{
            name: (
                Annotated[field.annotation, *field.metadata, Field()] | None,
                Field(None, description=field.description, json_schema_extra=field.json_schema_extra, repr=field.repr),
            )
            for name, field in TargetSpec.model_fields.items()
            if name not in LEARNT
        },
    )


class TargetChange(_AnySettings):
    """What is left out stays, and null clears a setting that may be empty.

    A new origin of url or token_url, proxy or ca_cert needs the key and hidden values again, or they could go astray.
    """

    name: Name | None = None
    key: Key | None = None
    forget_key: bool | None = Field(None, description="Remove the stored key")

    @model_serializer(mode="wrap")
    def _only_what_was_given(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in dump(self).items() if name in self.model_fields_set}

    def applied_to(self, spec: TargetSpec) -> dict[str, Any]:
        """The settings after the change, unchecked."""
        given = {name: value for name, value in self if name in self.model_fields_set & TargetSpec.model_fields.keys()}
        given = {name: value for name, value in given.items() if value is not None or _may_be_empty(name)}
        settings = dict(spec)
        if "protocol" in given:  # what only the old protocol used goes with it
            unused = spec.wire.settings() - PROTOCOLS[given["protocol"]].settings()
            settings = {name: value for name, value in settings.items() if name not in unused}
        if "rate" in given and bool(given["rate"]) != bool(spec.rate) and spec.query_every == _usual_cooldown(spec):
            del settings["query_every"]
        changed = {name for name, value in given.items() if value != getattr(spec, name)}
        if changed - {*Limits.model_fields, "timeout", "batch_size"}:
            settings.pop("metadata", None)
        return settings | given


def _may_be_empty(setting: str) -> bool:
    return TargetSpec.model_fields[setting].default is None


def _usual_cooldown(spec: TargetSpec) -> float:
    return Limits(rate=spec.rate).query_every


class CurlLine(RequestModel):
    curl: str = Field(max_length=10_000_000, repr=False, description="A curl line that sends one picture")


class CurlSettings(ResponseModel):
    """What a curl line says. Nothing has been stored or called."""

    settings: dict[str, Any] = Field(description="Fields of a new target, with the key if the line has one")
    notes: list[str]


class TargetView(ResponseModel):
    id: int
    name: str
    spec: TargetSpec = Field(description="A placeholder such as {hidden:1} stands for a value in the vault")
    has_key: bool
    gate: GateView
    created_at: datetime
