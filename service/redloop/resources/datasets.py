"""Sets of images. Workers and the command line read the files; this side only ever sees checked arrays."""

import hashlib
from typing import Any, BinaryIO, Protocol

import numpy as np
from pydantic import BaseModel
from sqlalchemy import select

from redloop.errors import Conflict
from redloop.schemas.inputs import NewDataset
from redloop.store import Store, find
from redloop.store.blobs import new_folder
from redloop.store.tables import Campaign, Dataset, Job


class Catalogue(BaseModel, from_attributes=True):
    ids: list[int]
    names: list[str]
    labels: list[int] | None
    class_names: list[str] | None


class ReadImages(Protocol):
    """What the reader returns. It also has the fields of `Catalogue`."""

    @property
    def pixels(self) -> np.ndarray: ...
    @property
    def from_pictures(self) -> bool: ...
    @property
    def notes(self) -> list[str]: ...


def find_or_add(store: Store, name: str, images: ReadImages) -> Dataset:
    with store.read() as session:
        known = session.scalar(select(Dataset).filter_by(digest=_digest(images)).order_by(Dataset.id).limit(1))
    if known is not None:
        return known
    folder = new_folder("datasets")
    dataset = Dataset(name=name, folder=folder, **store_images(store, folder, images))
    with store.write() as session:
        session.add(dataset)
    return dataset


def upload(store: Store, new: NewDataset, file: BinaryIO) -> int:
    """Keep an upload as it came, for a worker to read."""
    folder = new_folder("datasets")
    payload = {"blob": store.blobs.put(f"{folder}/upload", file)} | new.model_dump()
    with store.write() as session:
        dataset = Dataset(name=new.name, folder=folder)
        session.add(dataset)
        session.flush()
        session.add(Job(kind="read-images", payload=payload, dataset_id=dataset.id))
    return dataset.id


def store_images(store: Store, folder: str, images: ReadImages) -> dict[str, Any]:
    """Write the pixels, and return the columns that describe them."""
    catalogue = Catalogue.model_validate(images)
    return {
        "pixels_blob": store.blobs.put_array(folder, images.pixels),
        "digest": _digest(images),
        "count": len(images.pixels),
        "shape": list(images.pixels.shape[1:]),
        "labelled": catalogue.labels is not None,
        "from_pictures": images.from_pictures,
        "notes": images.notes,
        "catalogue": catalogue.model_dump(),
    }


def delete(store: Store, dataset_id: int) -> None:
    with store.write() as session:
        dataset = find(session, Dataset, dataset_id, lock=True)
        if user := session.scalar(select(Campaign.id).filter_by(dataset_id=dataset_id).limit(1)):
            raise Conflict(f"campaign {user} uses this data set; delete it first")
        session.delete(dataset)
    store.blobs.delete(dataset.folder)


def _digest(images: ReadImages) -> str:
    digest = hashlib.sha256(np.ascontiguousarray(images.pixels).data)
    catalogue = Catalogue.model_validate(images).model_dump_json()
    digest.update(f"{images.pixels.shape} {images.from_pictures} {catalogue}".encode())
    return digest.hexdigest()
