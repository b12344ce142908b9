"""Uploads are opened here, on a worker, and never by the API."""

import tempfile
from functools import lru_cache
from pathlib import Path

from redloop.errors import BadInput
from redloop.resources import datasets
from redloop.schemas.inputs import Reading
from redloop.store import Store, find
from redloop.store.tables import Dataset, Surrogate
from redloop_models import surrogates
from redloop_models.images import BadImages, read_images
from redloop_workers.attempt import Attempt


def read_upload(attempt: Attempt) -> None:
    store, payload, dataset_id = attempt.store, attempt.job.payload, attempt.job.dataset_id or 0
    reading = Reading(resize=payload["resize"], channels=payload["channels"])
    with store.read() as session:
        folder = find(session, Dataset, dataset_id).folder
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "upload")
        store.blobs.download(payload["blob"], path)
        try:
            images = read_images(path, size=reading.size, channels=reading.channels, name=payload["name"])
        except BadImages as error:
            store.blobs.delete(folder)
            raise BadInput(str(error)) from error
    columns = datasets.store_images(store, folder, images)
    attempt.log(f"read {len(images.ids)} images of shape {columns['shape']}")
    with attempt.finishing() as session:
        dataset = find(session, Dataset, dataset_id)
        for column, value in columns.items():
            setattr(dataset, column, value)
    store.blobs.delete(f"{folder}/upload")


def check_surrogate(attempt: Attempt) -> None:
    attempt.log(f"loaded {load_surrogate(attempt.store, attempt.job.surrogate_id or 0).name}")
    with attempt.finishing():
        pass


@lru_cache(maxsize=16)
def load_surrogate(store: Store, surrogate_id: int) -> surrogates.Surrogate:
    """Kept warm between jobs."""
    with store.read() as session:
        row = find(session, Surrogate, surrogate_id)
    try:
        if row.weights_blob is not None:
            return surrogates.load_native(store.blobs.get(row.weights_blob))
        return surrogates.load_timm(str(row.timm_name))
    except ValueError as error:
        raise BadInput(f"{row.name}: {error}") from error
