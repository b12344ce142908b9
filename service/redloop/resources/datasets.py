"""Sets of images. Workers and the command line read the files; this side only ever sees checked arrays."""

import hashlib
import io
import math
from collections.abc import Iterator
from typing import Any, BinaryIO, Protocol

import numpy as np
from sqlalchemy import select

from redloop.errors import Conflict
from redloop.schemas.inputs import DatasetDetails, NewDataset, UploadReading
from redloop.store import Store, events, find
from redloop.store.blobs import new_folder
from redloop.store.originals import Catalogue
from redloop.store.tables import Campaign, Dataset, Job
from redloop_models.core.pictures import from_levels

_DIGESTED = {"ids", "names", "labels", "class_names"}
_MOST_VALUES_AS_ARRAY = 300_000_000


class PackedFile(Protocol):
    @property
    def file(self) -> BinaryIO: ...
    def __getitem__(self, position: int) -> np.ndarray: ...


class ReadImages(Protocol):
    """What the reader returns. It also has the fields of `Catalogue`."""

    @property
    def pixels(self) -> np.ndarray: ...
    @property
    def packed(self) -> PackedFile | None: ...
    @property
    def selection(self) -> object: ...
    @property
    def from_pictures(self) -> bool: ...
    @property
    def notes(self) -> list[str]: ...


def find_or_add(store: Store, name: str, images: ReadImages) -> Dataset:
    catalogue = Catalogue.model_validate(images)
    digest = _digest(images, catalogue)
    with store.write() as session:
        same = select(Dataset).filter_by(digest=digest)
        if known := session.scalar(same.order_by(Dataset.id).limit(1)):
            # The digest leaves out what the files say of their labels, which may have been mended since.
            for column, value in _description(images, catalogue, known.details or {}).items():
                setattr(known, column, value)
            return known
    folder = new_folder("datasets")
    dataset = Dataset(name=name, folder=folder, **_stored(store, folder, images, catalogue, digest))
    with store.write() as session:
        session.add(dataset)
    return dataset


def upload(store: Store, new: NewDataset, file: BinaryIO, by: str, *, deed: str = "Uploaded") -> int:
    """Keep an upload as it came, for a worker to read."""
    folder = new_folder("datasets")
    blob = store.blobs.put(f"{folder}/upload", file)
    with store.write() as session:
        details = {"upload": blob, "reading": new.model_dump(exclude={"name"})}
        dataset = Dataset(name=new.name, folder=folder, details=details)
        session.add(dataset)
        session.flush()
        session.add(Job(kind="read-images", payload={"blob": blob} | new.model_dump(), dataset_id=dataset.id))
        events.record(session, by, f"{deed}: {new.name}")
    return dataset.id


def read_again(store: Store, dataset_id: int, reading: UploadReading, by: str) -> int:
    """A new data set from the same upload. It replaces one that could not be read."""
    with store.snapshot() as session:
        old = find(session, Dataset, dataset_id)
        blob, failed = (old.details or {}).get("upload"), old.state == "failed"
    if blob is None or not store.blobs.exists(blob):
        raise Conflict(f"the file of {old.name} is not kept here; upload it with the new settings")
    with store.blobs.open(blob) as file:
        new_id = upload(store, NewDataset(name=old.name, **reading.model_dump()), file, by, deed="Read again")
    if failed:
        delete(store, dataset_id, by=None)
    return new_id


def store_images(store: Store, folder: str, images: ReadImages) -> dict[str, Any]:
    """Write the pixels, and return the columns that describe them."""
    catalogue = Catalogue.model_validate(images)
    return _stored(store, folder, images, catalogue, _digest(images, catalogue))


def delete(store: Store, dataset_id: int, by: str | None) -> None:
    """`by` is None where it is only replaced, which nobody asked for as a deletion."""
    with store.write() as session:
        dataset = find(session, Dataset, dataset_id, lock=True)
        if user := session.scalar(select(Campaign.id).filter_by(dataset_id=dataset_id).limit(1)):
            raise Conflict(f"campaign {user} uses this data set; delete it first")
        session.delete(dataset)
        if by is not None:
            events.record(session, by, f"Deleted: {dataset.name}")
    store.blobs.delete(dataset.folder)


def _stored(store: Store, folder: str, images: ReadImages, catalogue: Catalogue, digest: str) -> dict[str, Any]:
    if images.packed is None:
        blob, details = store.blobs.put_array(folder, images.pixels), {}
    else:
        blob = store.blobs.put(folder, images.packed.file)
        details = {"packed_bytes": images.packed.file.seek(0, io.SEEK_END)}
    return {"pixels_blob": blob, "digest": digest} | _description(images, catalogue, details)


def _description(images: ReadImages, catalogue: Catalogue, details: dict[str, Any]) -> dict[str, Any]:
    shape = _common_shape(catalogue)
    counts = {"classes": catalogue.class_counts(), "objects": sum(map(len, catalogue.objects or ()))}
    told = DatasetDetails.model_validate(images.selection).model_copy(update=counts)
    return {
        "count": len(catalogue.ids),
        "shape": list(shape),
        "labelled": catalogue.labels is not None,
        "from_pictures": images.from_pictures,
        "notes": images.notes,
        "catalogue": catalogue.model_dump(mode="json", exclude={"shapes"} if shape else None),
        "details": details | told.model_dump(),
    }


def _common_shape(catalogue: Catalogue) -> tuple[int, ...]:
    return catalogue.shapes[0] if len(set(catalogue.shapes)) == 1 else ()


def _digest(images: ReadImages, catalogue: Catalogue) -> str:
    """`redloop run` finds its campaign by this, so it must never change for the same files.

    Images that fit in one array are hashed as that array of floats, however they are held.
    """
    count, shape = len(catalogue.ids), _common_shape(catalogue)
    as_array = bool(shape) and count * math.prod(shape) <= _MOST_VALUES_AS_ARRAY
    digest = hashlib.sha256()
    for part in _parts(images, count, as_floats=as_array):
        digest.update(np.ascontiguousarray(part).data)
    sizes = (count, *shape) if shape else catalogue.shapes
    described = catalogue.model_dump_json(include=_DIGESTED | ({"objects"} if catalogue.objects else set()))
    digest.update(f"{sizes} {images.from_pictures} {described}".encode())
    return digest.hexdigest()


def _parts(images: ReadImages, count: int, *, as_floats: bool) -> Iterator[np.ndarray]:
    if images.packed is None:
        yield images.pixels
    else:
        for position in range(count):
            yield from_levels(images.packed[position]) if as_floats else images.packed[position]
