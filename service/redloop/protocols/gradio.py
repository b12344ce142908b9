"""A Gradio app's HTTP API: upload a picture, call a function on it, and poll for the outputs.

Gradio would also take the picture inside the call. But it then saves it as a lossy WebP for a function that wants a
path, which would blur the very change that is being measured.
"""

import json
from contextlib import suppress
from typing import Any, Literal, get_args
from urllib.parse import quote

import httpx
from pydantic import BaseModel, Field, ValidationError

from redloop.errors import one_line
from redloop.protocols.documents import BadReply, excerpt, parse_document
from redloop.protocols.picture_files import PictureFileProtocol
from redloop.protocols.protocol import Fetch
from redloop.protocols.upload import UploadOptions, file_part
from redloop.schemas.fields import Name
from redloop.schemas.pairs import FIELDS

Prefix = Literal["/gradio_api", ""]  # since Gradio 5, and in Gradio 4
_PREFIXES: tuple[Prefix, ...] = get_args(Prefix)


class GradioInput(BaseModel):
    name: str
    is_picture: bool
    is_text: bool
    has_default: bool
    default: Any = None


class GradioApp(BaseModel):
    """What an app says of those of its functions that take a picture."""

    prefix: Prefix
    functions: dict[str, list[GradioInput]]


class GradioOptions(UploadOptions):
    api_name: Name | None = Field(None, description="The Gradio app's function, if several take a picture")
    app: GradioApp | None = Field(
        None, description="Read from the app before each campaign", json_schema_extra={"readOnly": True}
    )


class Gradio(PictureFileProtocol[GradioOptions]):
    """A Gradio app, of version 4 or later."""

    name = "gradio"
    options = GradioOptions
    discovers = holds_polls = True

    def check(self, spec: GradioOptions) -> None:
        super().check(spec)
        if spec.app and spec.app.functions:
            _arguments(spec, {})

    def discover(self, spec: GradioOptions, fetch: Fetch) -> dict[str, Any]:
        for prefix in _PREFIXES:
            if isinstance(info := fetch(f"{spec.base_url}{prefix}/info"), dict) and "named_endpoints" in info:
                app = GradioApp(prefix=prefix, functions=_functions(info["named_endpoints"]))
                _arguments(spec.model_copy(update={"app": app}), {})
                return {"app": app}
        raise ValueError(
            f"no Gradio app answers at {spec.url}; give the address of its page, and its key if it has one"
        )

    def carrying(self, spec: GradioOptions, file: bytes) -> httpx.Request:
        """It is logged as it is, and leaves as `upload_request` and then `call_request`."""
        return httpx.Request("POST", _call_url(spec), content=file)

    def job_address(self, spec: GradioOptions) -> str:
        return f"{_call_url(spec)}/{{event_id}}"

    def upload_request(self, spec: GradioOptions, request: httpx.Request) -> httpx.Request:
        upload = httpx.Request(
            "POST", f"{_root(spec)}/upload", files={"files": file_part(request.content, spec.format)}
        )
        upload.read()
        return upload

    def call_request(self, spec: GradioOptions, uploaded: bytes) -> httpx.Request:
        match parse_document(uploaded):
            case [str(path)]:
                name = file_part(b"", spec.format)[0]  # Gradio goes by it when it saves the picture again
                picture = {"path": path, "orig_name": name, "meta": {"_type": "gradio.FileData"}}
                return httpx.Request("POST", _call_url(spec), json={"data": _arguments(spec, picture)})
        raise BadReply(f"the upload gave no path: {excerpt(uploaded)}")


def _call_url(spec: GradioOptions) -> str:
    return f"{_root(spec)}/call/{quote(_function(spec)[0], safe='')}"


def _root(spec: GradioOptions) -> str:
    return spec.base_url + (spec.app.prefix if spec.app else _PREFIXES[0])


def _functions(endpoints: Any) -> dict[str, list[GradioInput]]:
    try:
        functions = {
            name.lstrip("/"): [_input(place, each) for place, each in enumerate(endpoint["parameters"])]
            for name, endpoint in endpoints.items()
        }
    except (AttributeError, KeyError, TypeError, ValidationError) as error:
        raise ValueError(f"the app's description cannot be read: {one_line(endpoints, 200)}") from error
    return {name: inputs for name, inputs in functions.items() if any(each.is_picture for each in inputs)}


def _input(place: int, described: dict[str, Any]) -> GradioInput:
    return GradioInput(
        name=described.get("parameter_name") or str(place),
        is_picture=described["component"] in ("Image", "File"),
        is_text=described["type"].get("type") == "string",
        has_default=described.get("parameter_has_default", False),
        default=described.get("parameter_default"),
    )


def _function(spec: GradioOptions) -> tuple[str, list[GradioInput]]:
    functions = spec.app.functions if spec.app else {}
    if not functions:
        raise ValueError("the app has no function that takes a picture")
    names = [spec.api_name.lstrip("/")] if spec.api_name else list(functions)
    if len(names) > 1 or names[0] not in functions:
        raise ValueError(f"set api_name to one of the app's functions: {one_line(', '.join(functions), 200)}")
    return names[0], functions[names[0]]


def _arguments(spec: GradioOptions, picture: dict[str, Any]) -> list[Any]:
    """An input is given by its name, or by its place from 0. One that is not given takes its default."""
    inputs, given = _function(spec)[1], dict(FIELDS.split(spec.form))
    pictures = [each for each in inputs if each.is_picture and spec.input_name in (None, each.name)]
    names = one_line(", ".join(each.name for each in inputs), 200)
    if len(pictures) != 1:
        raise ValueError(f"set input_name to the input that takes the picture, among {names}")
    arguments: list[Any] = []
    for place, each in enumerate(inputs):
        text = given.pop(each.name, given.pop(str(place), None))
        if text is None and each is not pictures[0] and not each.has_default:
            raise ValueError(
                f"the app's input {one_line(each.name, 40)} has no default; give it in form, as name=value"
            )
        arguments.append(picture if each is pictures[0] else each.default if text is None else _value(each, text))
    if given:
        raise ValueError(f"form: the app has no input {one_line(min(given), 40)}; its inputs are {names}")
    return arguments


def _value(of: GradioInput, text: str) -> Any:
    with suppress(ValueError):
        return text if of.is_text else json.loads(text)
    return text
