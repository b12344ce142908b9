"""Joins a command's flags with its TOML file, if it has one. Flags win."""

import re
import tomllib
from pathlib import Path

from redloop.cli.flags import Flags
from redloop.errors import BadInput
from redloop.schemas.runs import RunSpec
from redloop.schemas.targets import TargetSpec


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
    settings = settings | flags
    if complaint := TargetSpec.unknown_key(settings):
        raise BadInput(f"target: {complaint}")
    if "url" not in settings:
        raise BadInput("name the target with --target; there is no default")
    if isinstance(names := settings.get("class_names"), str) and Path(names[:250]).is_file():
        settings["class_names"] = _text(Path(names)).strip().splitlines()
    for name in ("mean", "std", "class_names"):
        if isinstance(settings.get(name), str):
            settings[name] = [part.strip() for part in settings[name].split(",")]
    return settings


def read_toml(path: Path) -> Flags:
    try:
        written = tomllib.loads(_text(path))
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{path}: {error}") from error

    # Paths in the file start from the file's folder.
    def beside(value: object) -> object:
        is_path = isinstance(value, str) and (".py:" in value or (path.parent / value[:250]).is_file())
        return str(path.parent / str(value)) if is_path else value

    for name in ("images", "out"):
        if isinstance(written.get(name), str):
            written[name] = path.parent / Path(written[name]).expanduser()
    if isinstance(written.get("surrogates"), list):
        written["surrogates"] = [beside(each) for each in written["surrogates"]]
    if isinstance(target := written.get("target"), dict):
        target |= {name: beside(target[name]) for name in ("url", "class_names") if name in target}
    return written


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise BadInput(f"{path} is not UTF-8; save it as that") from error
