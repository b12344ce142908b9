"""From a command's target settings to a registered target. A local model is served for as long as that is in use."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from redloop.cli.flags import Flags
from redloop.cli.reading import file_digest
from redloop.schemas.targets import NewTarget, TargetSpec
from redloop.settings import Settings

# These can change while a campaign stays the same campaign.
_LIMITS = {"query_every", "submit_every", "submit", "timeout", "batch_size", "auth_header"}
_PIXELS = {"layout", "dtype", "range", "mean", "std", "input_name", "output_name"}


@dataclass(frozen=True)
class Connection:
    target: NewTarget
    identity: str
    transient: bool = False
    eight_bit: bool = False


def is_local_model(url: object) -> bool:
    return (
        isinstance(url, str)
        and (url.startswith("timm/") or url.endswith(".onnx") or ".py:" in url)
        and "://" not in url
    )


@contextmanager
def connect(settings: Settings, given: Flags) -> Iterator[Connection]:
    if is_local_model(given["url"]):
        with local_target(given, key=secrets.token_urlsafe()) as connection:
            yield connection
    else:
        yield remote_target(settings, given)


def remote_target(settings: Settings, given: Flags) -> Connection:
    spec = TargetSpec.model_validate(given)
    address = spec.url.rstrip("/")
    name = f"{address.partition('://')[2]} {spec.task or spec.model or ''}".strip()[:200]
    identity = f"{address} {spec.model_dump_json(exclude=_LIMITS | {'url'}, exclude_defaults=True)}"
    return Connection(NewTarget(**dict(spec), name=name, key=settings.target_key), identity)


@contextmanager
def local_target(given: Flags, *, key: str | None, port: int = 0) -> Iterator[Connection]:
    from redloop_workers.local_models import load_model
    from redloop_workers.model_server import make_app, serving

    source = given["url"]
    spec = TargetSpec.model_validate(
        {"query_every": 0, "timeout": 600} | given | {"url": "http://local", "protocol": "json"}
    )
    model = load_model(source, spec)
    path = Path(source.rpartition(":")[0] if ".py:" in source else source)
    version = file_digest(path) if path.is_file() else ""
    identity = f"{Path(source).name} {version} {spec.model_dump_json(exclude=_LIMITS, exclude_defaults=True)}"
    with serving(make_app(model, "local", key=key), port) as url:
        served = spec.model_dump(exclude=_PIXELS) | {
            "url": url,
            "protocol": "competition",
            "task": "local",
            "submit": False,
        }
        yield Connection(NewTarget(**served, name=Path(source).name, key=key), identity, True, spec.eight_bit)
