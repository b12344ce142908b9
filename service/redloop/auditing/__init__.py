"""A whole campaign as one Python call, in this process.

result = audit(model, images, labels, rounds=8)
compare(result, audit(retrained, images, labels, rounds=8)).outcome
replay(result, "https://staging.example/predict", protocol="upload", rate="5/s")
"""

import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from pydantic import SecretStr, ValidationError

from redloop.auditing.images import image_set
from redloop.auditing.result import AuditResult
from redloop.cli.campaign_file import target_settings, with_goal
from redloop.cli.flags import Flags
from redloop.cli.local import launching
from redloop.cli.local.connecting import Connection, connect
from redloop.cli.progress import CampaignDisplay, describe_age, describe_cost
from redloop.cli.reading import require_writable
from redloop.errors import BadInput, Conflict
from redloop.reports import comparison
from redloop.reports.archive import ARCHIVE, Archive
from redloop.reports.files import export, export_names
from redloop.reports.results import Results
from redloop.resources import webhooks
from redloop.schemas.comparisons import Comparison
from redloop.schemas.fields import explain
from redloop.schemas.runs import RunSpec
from redloop.schemas.states import CampaignState
from redloop.schemas.targets import TargetSpec
from redloop.settings import Settings
from redloop.store import Store
from redloop_models.images import ImageSet
from redloop_workers.model_sources import held_in_memory
from redloop_workers.worker import Worker

__all__ = ["AuditResult", "audit", "compare", "replay"]

Saved = AuditResult | Path | str

_LONG_WAIT = 30  # seconds
_LISTS = {"radius": "radii", "surrogate": "surrogates"}  # by the flag that gives one item
_TARGET_SETTINGS = {*TargetSpec.model_fields, "curl", "key"}


def audit(model: Any, images: Any, labels: Any = None, *, progress: bool | None = None, **options: Any) -> AuditResult:
    """Run a campaign, and return what it found.

    `model` is a torch module or a function that takes N x C x H x W float32 in [0, 1] and gives a row of scores for
    each image; or whatever `--target` takes; or a dict of a target's settings. `images` is an array, a tensor, a list
    of pictures or a path. `options` are the flags of `redloop run`, such as `rounds=8`, `norm="linf"`,
    `radius="8/255"` or `rate="5/s"`, and `key`. Raises RedloopError on bad input, or if the campaign cannot finish.
    """
    with _plain_errors(), _own_random_numbers(), ExitStack() as held:
        settings, target, options = _sorted_out(model, options)
        if isinstance(options.get("start_from"), AuditResult):
            options["start_from"] = held.enter_context(_on_disk(options["start_from"]))
        options["surrogates"] = [
            held.enter_context(held_in_memory(each)) if callable(each) else each
            for each in options.get("surrogates", [])
        ]
        source = Path(images) if isinstance(images, str | Path) else Path("images")
        spec = RunSpec.model_validate(with_goal(options) | {"images": source})
        read = image_set(images, labels, spec)
        return _run(settings, spec, read, held.enter_context(connect(settings, target)), target, progress)


def replay(results: Saved, model: Any, *, progress: bool | None = None, **options: Any) -> AuditResult:
    """Send the examples of a result, or of a folder of results, to a model. The rest is as in `audit`."""
    with _plain_errors(), _on_disk(results) as path, closing(Archive.at(path)) as saved:
        settings, target, options = _sorted_out(model, options)
        with connect(settings, launching.replay_target(saved, target)) as connection:
            spec = launching.replay_spec(saved, path, connection, options)
            return _run(settings, spec, launching.saved_images(saved), connection, target, progress)


def compare(old: Saved, new: Saved, *, different_attacks: bool = False) -> Comparison:
    """Whether the new model is worse beyond chance. Raises RedloopError if the two cannot be compared."""
    first, second = (each.archive if isinstance(each, AuditResult) else Archive.at(Path(each)) for each in (old, new))
    return comparison.compare(first.manifest, second.manifest, different_attacks=different_attacks)


def _sorted_out(model: Any, given: Flags) -> tuple[Settings, Flags, Flags]:
    """The target's settings, apart from the campaign's options."""
    options = {_LISTS.get(name, name): _plain(value) for name, value in given.items() if value is not None}
    for name in options.keys() & set(_LISTS.values()):
        options[name] = options[name] if isinstance(options[name], list) else [options[name]]
    target = {name: options.pop(name) for name in options.keys() & _TARGET_SETTINGS}
    if isinstance(model, Mapping):
        target = {name: _plain(value) for name, value in model.items()} | target
    elif callable(model) or isinstance(model, str | Path):
        target["url"] = model if callable(model) else str(model)
    else:
        raise BadInput(f"the model is a {type(model).__name__}; give a function, a torch module, an address or a name")
    settings = Settings()
    if key := target.pop("key", None):
        settings.target_key = SecretStr(key) if isinstance(key, str) else key
    return settings, target_settings({}, target), options


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return str(value) if isinstance(value, Path) else value.tolist() if hasattr(value, "tolist") else value


def _run(
    settings: Settings, spec: RunSpec, images: ImageSet, connection: Connection, target: Flags, progress: bool | None
) -> AuditResult:
    members = launching.surrogates_for(spec, images, connection, here=True)
    if out := spec.out if "out" in spec.model_fields_set else None:
        launching.clear_out(spec)
        require_writable(out)
    with _store(settings, lasting=not callable(target["url"]) or connection.model is None) as store:
        campaign_id = launching.find_or_create(store, spec, images, members, connection)
        cost, answered = launching.outlook(store, campaign_id)
        if progress is None:  # a notebook's cell should not wait for a cooldown in silence
            progress = cost is not None and cost.seconds > _LONG_WAIT
        if progress and cost:
            print(describe_cost(cost), flush=True)
        with worker_in_thread(store, campaign_id), CampaignDisplay() if progress else nullcontext() as shown:
            interrupted = launching.drive(store, campaign_id, shown.show if shown else lambda _: None)
        webhooks.announce(store, campaign_id)
        if interrupted:
            raise KeyboardInterrupt
        if (campaign := launching.view(store, campaign_id)).state != CampaignState.FINISHED:
            raise Conflict(f"The campaign is {campaign.state}. {campaign.problem or ''}".strip())
        unheard = campaign.answered == answered and not (connection.model or spec.radii)
        if unheard and campaign.measured_at:
            warnings.warn(describe_age(campaign.measured_at, heard=False), stacklevel=3)
        results = Results(store, campaign_id, unheard=unheard)
        result = AuditResult({name: export(results, name) for name in export_names(campaign)}, results)
    if out:
        result.save(out)
    return result


@contextmanager
def _store(settings: Settings, *, lasting: bool) -> Iterator[Store]:
    """An endpoint's limits must hold across calls, so it uses the user's home. A model in memory leaves no trace."""
    with ExitStack() as held:
        if not lasting:
            home = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="redloop-")))
            settings = settings.model_copy(update={"home": home, "database_url": None, "blob_url": None})
        store = Store(settings)
        held.callback(store.engine.dispose)
        yield store


@contextmanager
def worker_in_thread(store: Store, campaign_id: int) -> Iterator[None]:
    """There it can reach a model in memory, and needs no guard around the caller's script."""
    worker = Worker(store, only_campaign=campaign_id)
    thread = threading.Thread(target=worker.work_until_stopped, daemon=True)
    thread.start()
    try:
        yield
    finally:
        worker.stop()
        thread.join()


def _own_random_numbers() -> AbstractContextManager[object]:
    """A call in the middle of a seeded training run must not change how that run goes on."""
    return sys.modules["torch"].random.fork_rng(devices=[]) if "torch" in sys.modules else nullcontext()


@contextmanager
def _on_disk(results: Saved) -> Iterator[Path]:
    if not isinstance(results, AuditResult):
        yield Path(results)
        return
    with tempfile.TemporaryDirectory(prefix="redloop-") as folder:
        Path(folder, ARCHIVE).write_bytes(results.files[ARCHIVE])
        yield Path(folder)


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise BadInput(explain(error.errors())) from None
