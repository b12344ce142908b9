"""Uploads are opened here, on a worker, and never by the API."""

import tempfile
from pathlib import Path

from redloop.errors import as_bad_input
from redloop.resources import datasets
from redloop.schemas.inputs import UploadReading
from redloop.store import find
from redloop.store.tables import Dataset
from redloop_models.images import read_images
from redloop_workers.attempt import Attempt


def run(attempt: Attempt) -> None:
    store, payload, dataset_id = attempt.store, attempt.job.payload, attempt.job.dataset_id or 0
    reading = UploadReading(**{name: value for name, value in payload.items() if name in UploadReading.model_fields})
    with store.read() as session:
        folder = find(session, Dataset, dataset_id).folder
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "upload")
        store.blobs.download(payload["blob"], path)
        with as_bad_input():
            images = read_images(path, name=payload["name"], annotations=reading.annotations, **reading.reader_options)
    columns = datasets.store_images(store, folder, images)
    attempt.log(f"read {len(images)} images of shape {columns['shape'] or 'mixed'}")
    with attempt.finishing() as session:
        dataset = find(session, Dataset, dataset_id)
        columns["details"] |= dataset.details or {}
        for column, value in columns.items():
            setattr(dataset, column, value)
