"""Joins a command's flags with its TOML file, if it has one. Flags win."""

import os
import re
import sys
import tomllib
from pathlib import Path

from pydantic import BaseModel, Field, SecretStr

from redloop.cli.aws_profiles import with_credentials
from redloop.cli.flags import Flags, flags_from
from redloop.errors import BadInput, as_bad_input
from redloop.protocols.curl import read_curl
from redloop.protocols.curl_syntax import FIRST_COMMAND
from redloop.schemas.pairs import FIELDS, HEADERS
from redloop.schemas.runs import RunSpec
from redloop.schemas.targets import TargetChange, TargetSpec
from redloop_models.core.class_files import read_class_names

_PEM_FILES = ("ca_cert", "client_cert", "client_key")
_FILES = ("class_names", "curl", "template", "service_account", *_PEM_FILES)
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY-----.*?-----END [A-Z ]*PRIVATE KEY-----", re.DOTALL)


class _CurlFlag(BaseModel):
    curl: str | None = Field(
        None, description="A file that holds a curl line, - to read one from stdin, or the line. Other flags win"
    )
    aws_profile: str | None = Field(
        None, description="With --aws-sigv4: the profile whose key signs. Default: the AWS_ variables, then AWS_PROFILE"
    )


class _TargetFlags(TargetSpec, _CurlFlag):
    url: str = Field(
        description="An address, or a local model: timm/NAME, a Hugging Face model, FILE.onnx, FILE.py:NAME. "
        "With --protocol function, the last is your own function of one picture's bytes"
    )


class _ChangeFlags(TargetChange, _CurlFlag):
    pass


target_flags = flags_from(_TargetFlags, into="target", rename={"url": "target"})
change_flags = flags_from(_ChangeFlags, into="wanted", skip=["key"], rename={"url": "target"})


def run_spec(source: Path, options: Flags, target: Flags) -> RunSpec:
    written = read_toml(source) if source.suffix.lower() == ".toml" else {"images": source}
    if complaint := RunSpec.unknown_key(written):
        raise BadInput(f"{source}: {complaint}")
    return RunSpec.model_validate(written | with_goal(options) | {"target": target_settings(written, target)})


def with_goal(options: Flags) -> Flags:
    """On the command line a goal is a class's name, its number, or a number for each image."""
    if isinstance(goal := options.get("goal"), str) and re.fullmatch(r"[0-9]+(,[0-9]+)*", goal):
        return options | {"goal": [int(part) for part in goal.split(",")] if "," in goal else int(goal)}
    return options


def target_settings(written: Flags, flags: Flags) -> Flags:
    settings = written.get("target", {})
    if not isinstance(settings, dict):
        raise BadInput("in the file, target must be a table: [target], and then url = ...")
    if "key" in settings:
        raise BadInput("a key does not belong in a file; set REDLOOP_TARGET_KEY")
    settings = read_settings(settings | flags)
    if complaint := TargetSpec.unknown_key(settings.keys() - {"key"}):
        raise BadInput(f"target: {complaint}")
    if "url" not in settings:
        raise BadInput("name the target with --target or --curl; there is no default")
    return settings


def read_settings(given: Flags) -> Flags:
    """With the files that they name read in, and the curl line's settings under them. That line can bring a `key`."""
    settings = dict(given)
    if isinstance(names := settings.get("class_names"), str) and ("," not in names or _exists(Path(names))):
        with as_bad_input():
            settings["class_names"] = read_class_names(Path(names))
    for name in ("mean", "std", "class_names"):
        if isinstance(settings.get(name), str):
            settings[name] = [part.strip() for part in settings[name].split(",")]
    if isinstance(template := settings.get("template"), str) and not template.lstrip().startswith(("{", "[")):
        settings["template"] = _text(Path(template.removeprefix("@")), "template")
    if isinstance(account := settings.get("service_account"), str) and not account.lstrip().startswith("{"):
        settings["service_account"] = _text(Path(account), "service_account")
    for name in _PEM_FILES:
        if isinstance(path := settings.get(name), str) and "-----BEGIN" not in path:
            settings[name] = _text(Path(path), name)
    if (curl := settings.pop("curl", None)) is not None:
        settings = _over_curl(settings, str(curl))
    if (profile := settings.pop("aws_profile", None)) and not settings.get("aws_sigv4"):
        raise BadInput("aws_profile needs aws_sigv4, such as us-east-1:rekognition")
    if profile or (settings.get("aws_sigv4") and not settings.get("username")):
        settings = with_credentials(settings, profile)
    if found := _PRIVATE_KEY.search(str(settings.get("client_cert"))):  # one file often holds both
        settings = {"client_key": found[0]} | settings | {"client_cert": found.string.replace(found[0], "")}
    return settings


def _over_curl(settings: Flags, curl: str) -> Flags:
    folder = Path()
    if curl == "-":
        curl = sys.stdin.read()
    elif not (FIRST_COMMAND.search(curl) and re.search(r"curl(\.exe)?\s", curl)):
        path = Path(curl.removeprefix("@"))
        if not _exists(path):
            raise BadInput("curl: that is no file, and does not start with curl")  # unquoted, as it may hold a key
        folder, curl = path.parent, _text(path)
    try:
        reading = read_curl(curl, lambda name: _text(folder / name))
    except ValueError as error:
        raise BadInput(f"curl: {error}") from error
    for note in reading.notes:
        print(note, file=sys.stderr)
    merged = reading.settings | settings | ({"key": SecretStr(reading.key)} if reading.key else {})
    for name, kind in (("headers", HEADERS), ("params", FIELDS), ("form", FIELDS)):
        if name in reading.settings and isinstance(own := kind.from_table(settings.get(name)), list):
            replaced = {field.lower() for field, _ in kind.split([str(each) for each in own])}
            kept = [pair for pair in kind.split(reading.settings[name]) if pair[0].lower() not in replaced]
            merged[name] = [kind.join(*pair) for pair in kept] + own
    return merged


def read_toml(path: Path) -> Flags:
    try:
        written = tomllib.loads(_text(path))
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{path}: {error}") from error

    # Paths in the file start from the file's folder.
    def beside(value: object) -> object:
        is_path = isinstance(value, str) and (".py:" in value or _exists(path.parent / value))
        return str(path.parent / str(value)) if is_path else value

    for name in ("images", "out", "start_from", "annotations"):
        if isinstance(written.get(name), str):
            written[name] = path.parent / Path(written[name]).expanduser()
    if isinstance(written.get("surrogates"), list):
        written["surrogates"] = [beside(each) for each in written["surrogates"]]
    if isinstance(target := written.get("target"), dict):
        target |= {name: beside(target[name]) for name in ("url", *_FILES) if name in target}
    return written


def _text(path: Path, setting: str = "") -> str:
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise BadInput(f"{setting} {path}: {error.strerror}".strip()) from error
    except UnicodeDecodeError as error:
        raise BadInput(f"{path} is not UTF-8; save it as that") from error


def _exists(path: Path) -> bool:
    """False too for a text that is too long to be a path."""
    return os.path.exists(path)  # noqa: PTH110
