"""From a command's target settings to a registered target. A local model is served for as long as that is in use."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np
from pydantic_core import to_json

from redloop.cli.flags import Flags
from redloop.cli.local import functions
from redloop.cli.local.choosing import SurrogateChoice, version_of, white_box_choice
from redloop.errors import BadInput, one_line
from redloop.protocols import BadReply, read_reply
from redloop.schemas.targets import NewTarget, TargetSpec
from redloop.settings import Settings
from redloop_models.core.outputs import Answers, OutputSpace
from redloop_workers.local_models import LocalModel, in_memory, load_model
from redloop_workers.model_sources import held_in_memory, is_on_hub, names_a_model

_PIXELS = {"layout", "dtype", "range", "mean", "std", "input_name", "output_name"}


class LocalAnswers(Protocol):
    """A local model's answers, read as a campaign reads them. `known` is what earlier replies have shown."""

    def __call__(self, images: np.ndarray, known: OutputSpace | None = None) -> Answers: ...


def _no_white_box(images: np.ndarray) -> SurrogateChoice:
    raise BadInput(
        "--strategy white-box needs the target's gradients, so the target must be a torch model on this machine: "
        "timm/NAME, a Hugging Face model, or a torch.nn.Module as FILE.py:NAME"
    )


@dataclass(frozen=True)
class Connection:
    """Both functions take N x C x H x W float32 in [0, 1]."""

    target: NewTarget
    identity: str
    transient: bool = False
    eight_bit: bool = False
    model: LocalAnswers | None = None
    white_box: Callable[[np.ndarray], SurrogateChoice] = _no_white_box  # from some images, the target as a surrogate


def is_local_model(url: object) -> bool:
    return isinstance(url, str) and names_a_model(url)


@contextmanager
def connect(settings: Settings, given: Flags) -> Iterator[Connection]:
    """`given["url"]` is an address, a model's name or path, or a torch module or NumPy function itself."""
    url = given["url"]
    if given.get("protocol") == functions.PROTOCOL:
        with functions.function_target(given, key=secrets.token_urlsafe()) as (target, identity):
            yield Connection(target, identity, transient=True)
    # With a protocol or a task, HOST/ROUTE is an address that lacks its http://, and is not to be asked of the hub.
    elif callable(url) or (is_local_model(url) and not (is_on_hub(url) and given.keys() & {"protocol", "task"})):
        with local_target(given, key=secrets.token_urlsafe()) as connection:
            yield connection
    else:
        yield remote_target(settings, given)


def remote_target(settings: Settings, given: Flags) -> Connection:
    new = NewTarget.model_validate({"name": "target", "key": settings.target_key} | given)
    return Connection(new.model_copy(update={"name": new.title}), new.identity)


@contextmanager
def local_target(given: Flags, *, key: str | None, port: int = 0) -> Iterator[Connection]:
    from redloop_workers.model_server import make_app, serving

    spec = TargetSpec.model_validate(
        {"query_every": 0, "timeout": 600} | given | {"url": "http://local", "protocol": "json"}
    )
    with ExitStack() as running:
        if callable(source := given["url"]):
            model, name = in_memory(source, spec), one_line(getattr(source, "__name__", type(source).__name__), 200)
            identity = source = running.enter_context(held_in_memory(source))  # so it is a new target each time
        else:
            model, name = load_model(source, spec), source if is_on_hub(source) else Path(source).absolute().name
            identity = f"{name} {version_of(source)} {to_json(spec.identifying_settings()).decode()}"
        url = running.enter_context(serving(make_app(model, "local", key=key), port))
        served = spec.model_dump(exclude=_PIXELS) | {"url": url, "protocol": "competition", "task": "local"}
        if len(model.class_names) > 1 and spec.declared_space is None:
            served["class_names"] = model.class_names
        served["output"] = spec.output or model.output
        target = NewTarget(**served | {"submit": False}, name=name, key=key)
        answers = partial(_answers, model, target)
        white_box = _no_white_box if model.network is None else partial(white_box_choice, source, spec, answers)
        yield Connection(target, identity, True, spec.eight_bit, answers, white_box)


def _answers(model: LocalModel, target: TargetSpec, images: np.ndarray, known: OutputSpace | None = None) -> Answers:
    from redloop_workers.model_server import reply_body

    ids = list(range(len(images)))
    try:
        rows = model(images)
    except Exception as error:  # it is the user's code
        raise BadInput(f"the model failed on these images: {error}") from error
    try:
        return read_reply(target, reply_body(rows, ids), ids, known)
    except BadReply as error:
        raise BadInput(f"the model's output cannot be read: {error}") from error
