"""Whether a data set, a target and a budget fit together, settled before a query is spent."""

import math

from redloop.errors import BadInput, Conflict
from redloop.resources.datasets import Catalogue
from redloop.schemas.campaigns import NewCampaign
from redloop.schemas.targets import TargetSpec
from redloop.store.tables import Dataset, Surrogate

MAX_IMAGES = 10_000
MAX_QUERY_VALUES = 2**25  # 125 colour images of 299 px
MAX_SUBMISSION_BYTES = 200 * 10**6
MAX_HISTORY_BYTES = 8 * 2**30


def require_ready(given: Dataset | Surrogate) -> None:
    if given.state != "ready":
        raise Conflict(f"{given.name} is not ready: {given.problem or 'a worker has yet to read it'}")


def check_query_fit(dataset: Dataset, spec: TargetSpec) -> None:
    values, slots = math.prod(dataset.shape), min(dataset.count, spec.batch_size)
    if slots * values > MAX_QUERY_VALUES:
        raise BadInput(
            f"a query of {slots} such images is over the limit of {MAX_QUERY_VALUES:,} values; "
            f"set the batch size to {max(MAX_QUERY_VALUES // values, 1)} or less, or resize the images"
        )
    for name, given in (("mean", spec.mean), ("std", spec.std)):
        if given and len(given) not in (1, dataset.shape[0]):
            raise BadInput(f"the target's {name} has {len(given)} values, for images of {dataset.shape[0]} channels")


def check_fit(dataset: Dataset, spec: TargetSpec, budget: int) -> None:
    check_query_fit(dataset, spec)
    values, slots = math.prod(dataset.shape), min(dataset.count, spec.batch_size)
    if dataset.count > MAX_IMAGES:
        raise BadInput(f"{dataset.count:,} images are over a campaign's limit of {MAX_IMAGES:,}; split them")
    if budget < (clean := math.ceil(dataset.count / slots)):
        raise BadInput(f"{dataset.count} images, {slots} to a query, take {clean} rounds to ask clean; allow more")
    if budget > (most := MAX_HISTORY_BYTES // (4 * slots * values)):
        raise BadInput(f"a worker holds every query in memory, 8 GB at most, which allows {most} rounds of this size")
    if spec.submits and 4 * dataset.count * values > MAX_SUBMISSION_BYTES:
        raise BadInput("a submission of these images would be over the protocol's 200 MB; use fewer, or do not submit")


def labels_for(catalogue: Catalogue, spec: TargetSpec) -> tuple[list[int | None], list[str]]:
    if catalogue.labels is None:
        return [None] * len(catalogue.ids), ["There are no labels, so the target's clean predictions stand for them."]
    if catalogue.class_names is None:
        if spec.class_count and max(catalogue.labels) >= spec.class_count:
            raise BadInput(f"there is a label {max(catalogue.labels)}, but the target has {spec.class_count} classes")
        return [*catalogue.labels], []
    if spec.class_names is None:
        return [*catalogue.labels], ["The target has no class_names, so the classes are numbered alphabetically."]
    numbers = [_class_number(name, spec.class_names) for name in catalogue.class_names]
    return [numbers[label] for label in catalogue.labels], []


def goals_for(new: NewCampaign, class_names: list[str] | None, count: int) -> list[int | None]:
    if isinstance(new.goal, list):
        if len(new.goal) != count:
            raise BadInput(f"there are {len(new.goal)} goals for {count} images; give one, or one for each")
        return [*new.goal]
    return [_class_number(new.goal, class_names or []) if isinstance(new.goal, str) else new.goal] * count


def _class_number(name: str, class_names: list[str]) -> int:
    if name in class_names:
        return class_names.index(name)
    alike = [index for index, known in enumerate(class_names) if known.casefold() == name.casefold()]
    if len(alike) != 1:
        raise BadInput(f"the class {name!r} is not among the target's class_names")
    return alike[0]
