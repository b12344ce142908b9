"""Whether a data set, a target and a budget fit together, settled before a query is spent."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from redloop.errors import BadInput, Conflict
from redloop.protocols import check_shapes, query_request
from redloop.schemas.campaigns import Spending
from redloop.schemas.targets import TargetSpec
from redloop.store.tables import Dataset, Surrogate
from redloop_models.core.pictures import Medium, in_bands

MAX_IMAGES = 10_000
MAX_QUERY_VALUES = 2**25  # 125 colour images of 299 px
MAX_SUBMISSION_BYTES = 200 * 10**6
_USUAL_REQUEST_BYTES = 4 * 10**6

Shapes = Sequence[Sequence[int]]


def require_ready(given: Dataset | Surrogate) -> None:
    if given.state != "ready":
        raise Conflict(f"{given.name} is not ready: {given.problem or 'a worker has yet to read it'}")


def check_query_fit(shapes: Shapes, spec: TargetSpec) -> None:
    check_shapes(spec, shapes)
    values, slots = max(map(math.prod, shapes)), min(len(shapes), spec.per_request)
    if slots > 1 and slots * values > MAX_QUERY_VALUES:
        raise BadInput(
            f"a query of {slots} such images is over the limit of {MAX_QUERY_VALUES:,} values; "
            f"set the batch size to {max(MAX_QUERY_VALUES // values, 1)} or less, or resize the images"
        )
    for name, given in (("mean", spec.mean), ("std", spec.std)):
        if given and len(given) not in (1, shapes[0][0]):
            raise BadInput(f"the target's {name} has {len(given)} values, for images of {shapes[0][0]} channels")


def size_notice(shapes: Shapes, spec: TargetSpec, original: Callable[[int], np.ndarray]) -> str | None:
    """Say so if a changed picture, which compresses worse than its file, may be more than a service accepts."""
    position = max(range(len(shapes)), key=lambda each: math.prod(shapes[each]))
    if spec.per_request > 1 or 2 * math.prod(shapes[position]) < _USUAL_REQUEST_BYTES:
        return None
    noise = np.random.default_rng(0)
    changed = in_bands(lambda band: band + noise.integers(-2, 3, band.shape, np.int8) / 255, original(position))
    size = len(query_request(spec, [Medium(spec.eight_bit, spec.jpeg_quality).carry(changed)], [0]).read())
    if size < _USUAL_REQUEST_BYTES:
        return None
    _, height, width = shapes[position]
    return (
        f"A changed picture of {width} x {height} makes a request of about {size / 10**6:.0f} MB, which is more than "
        "many services accept. If the target refuses it, the campaign pauses; --size reads the images smaller."
    )


def check_fit(shapes: Shapes, spec: TargetSpec, spending: Spending) -> None:
    check_query_fit(shapes, spec)
    count, slots = len(shapes), min(len(shapes), spec.batch_size)
    if count > MAX_IMAGES:
        raise BadInput(
            f"{count:,} images are over a campaign's limit of {MAX_IMAGES:,}; take a --sample, or split them"
        )
    if spending.most_rounds is not None and spending.most_rounds < (clean := math.ceil(count / slots)):
        raise BadInput(f"{count} images, {slots} to a round, take {clean} rounds to ask clean; allow more")
    if spending.budget is not None and spending.budget < count:
        raise BadInput(f"a budget of {spending.budget} does not cover the {count} clean images; allow more")
    if spec.submits and len({tuple(shape) for shape in shapes}) > 1:
        raise BadInput("a submission holds images of one size; use --resize, or do not submit")
    if spec.submits and 4 * count * math.prod(shapes[0]) > MAX_SUBMISSION_BYTES:
        raise BadInput("a submission of these images would be over the protocol's 200 MB; use fewer, or do not submit")
