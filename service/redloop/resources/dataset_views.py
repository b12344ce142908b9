"""What a data set holds, for a person to look at before it is used."""

import io
from collections.abc import Iterator

import numpy as np
from PIL import Image

from redloop.errors import NotFound
from redloop.schemas.inputs import DatasetImage, DatasetView
from redloop.store import Store
from redloop.store.originals import Catalogue, Originals
from redloop.store.tables import Dataset
from redloop_models.core.pictures import to_levels


def dataset_view(dataset: Dataset) -> DatasetView:
    """Call it inside the row's session."""
    details = dataset.details or {}
    if not details and dataset.labelled:  # it was stored before classes were counted
        details = {"classes": Catalogue.of(dataset).class_counts()}
    columns = DatasetView.model_validate(dataset).model_dump()
    return DatasetView.model_validate(columns | details | {"can_read_again": "upload" in details})


def list_images(catalogue: Catalogue, label: str | None) -> Iterator[DatasetImage]:
    for position, (name, shape) in enumerate(zip(catalogue.names, catalogue.shapes, strict=True)):
        own = catalogue.class_name(catalogue.labels[position]) if catalogue.labels else None
        if label in (None, own):
            yield DatasetImage(position=position, name=name, label=own, shape=list(shape))


def thumbnail(store: Store, dataset: Dataset, position: int, side: int) -> bytes:
    if position >= dataset.count:
        raise NotFound(f"there is no image {position}")
    return small_png(Originals(store, dataset)[position], side)


def small_png(pixels: np.ndarray, side: int) -> bytes:
    """From C x H x W in [0, 1], shrunk until its longer side is `side` at most."""
    levels = to_levels(pixels)
    picture, file = Image.fromarray(levels[0] if len(levels) == 1 else levels.transpose(1, 2, 0)), io.BytesIO()
    picture.thumbnail((side, side))
    picture.save(file, "PNG")
    return file.getvalue()
