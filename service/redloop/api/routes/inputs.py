"""Data sets and surrogates. A worker reads each; poll until its state is no longer `reading`."""

from pathlib import PurePosixPath
from typing import Annotated

from fastapi import APIRouter, Path, Query, Response
from sqlalchemy import select
from sqlalchemy.orm import selectinload

from redloop.api.parameters import OPERATOR, Actor, Paged, PathId, Search, TheStore, named
from redloop.api.uploads import MAX_DATASET_BYTES, MAX_SURROGATE_BYTES, RAW_BODY, Upload
from redloop.errors import as_bad_input
from redloop.resources import dataset_views, datasets, surrogates
from redloop.resources.fit import require_ready
from redloop.schemas.fields import MAX_ID, Name
from redloop.schemas.inputs import (
    ClassFile,
    DatasetImage,
    DatasetView,
    NewDataset,
    NewSurrogate,
    SurrogateView,
    UploadReading,
)
from redloop.schemas.service import Page
from redloop.store import find
from redloop.store.originals import Catalogue
from redloop.store.tables import Dataset, Surrogate
from redloop_models.core import imagenet
from redloop_models.core.class_files import parse_class_names

router = APIRouter(tags=["inputs"])


@router.get("/datasets")
def list_datasets(pager: Paged, search: Search = None) -> Page[DatasetView]:
    query = select(Dataset).where(named(Dataset.name, search)).options(selectinload(Dataset.job))
    return pager.page(query.order_by(Dataset.id.desc()), lambda row: dataset_views.dataset_view(row.Dataset))


@router.post(
    "/datasets", status_code=202, dependencies=OPERATOR, max_body_size=MAX_DATASET_BYTES, openapi_extra=RAW_BODY
)
def upload_dataset(new: Annotated[NewDataset, Query()], file: Upload, store: TheStore, by: Actor) -> DatasetView:
    """The body is a .zip, .npz, .pt or .parquet file of up to 2 GB."""
    return get_dataset(datasets.upload(store, new, file, by), store)


@router.post("/datasets/{dataset_id}/again", status_code=202, dependencies=OPERATOR)
def read_dataset_again(dataset_id: PathId, reading: UploadReading, store: TheStore, by: Actor) -> DatasetView:
    """A new data set from the same upload, with other settings. It replaces one that could not be read."""
    return get_dataset(datasets.read_again(store, dataset_id, reading, by), store)


@router.get("/datasets/{dataset_id}")
def get_dataset(dataset_id: PathId, store: TheStore) -> DatasetView:
    with store.snapshot() as session:
        return dataset_views.dataset_view(find(session, Dataset, dataset_id))


@router.get("/datasets/{dataset_id}/images")
def list_dataset_images(
    dataset_id: PathId, pager: Paged, label: Annotated[str | None, Query(max_length=300)] = None
) -> Page[DatasetImage]:
    """In the order that a campaign takes them. `label` is the name of one of the data set's classes."""
    with pager.store.snapshot() as session:
        require_ready(dataset := find(session, Dataset, dataset_id))
        images = list(dataset_views.list_images(Catalogue.of(dataset), label))
    shown = images[pager.offset : pager.offset + pager.limit]
    return Page(items=shown, total=len(images), limit=pager.limit, offset=pager.offset)


@router.get(
    "/datasets/{dataset_id}/images/{position}/thumbnail",
    response_class=Response,
    responses={200: {"content": {"image/png": {}}}},
)
def dataset_thumbnail(
    dataset_id: PathId,
    position: Annotated[int, Path(ge=0, le=MAX_ID)],
    store: TheStore,
    side: Annotated[int, Query(ge=16, le=1024, description="The most pixels of its longer side")] = 160,
) -> Response:
    with store.snapshot() as session:
        require_ready(dataset := find(session, Dataset, dataset_id))
    content = dataset_views.thumbnail(store, dataset, position, side)
    return Response(content, media_type="image/png", headers={"Cache-Control": "private, max-age=600"})


@router.delete("/datasets/{dataset_id}", status_code=204, dependencies=OPERATOR)
def delete_dataset(dataset_id: PathId, store: TheStore, by: Actor) -> None:
    datasets.delete(store, dataset_id, by)


@router.post("/class-names", dependencies=OPERATOR)
def read_class_file(given: ClassFile) -> list[str]:
    """The names in a class-name file, as a target's `class_names` takes them. Nothing is stored."""
    if given.text.strip() == "imagenet":
        return list(imagenet.names())
    with as_bad_input():
        return parse_class_names(given.text.removeprefix("\ufeff"), PurePosixPath(given.file_name).suffix)


@router.get("/surrogates")
def list_surrogates(pager: Paged, search: Search = None) -> Page[SurrogateView]:
    query = select(Surrogate).where(named(Surrogate.name, search)).options(selectinload(Surrogate.job))
    return pager.page(query.order_by(Surrogate.id.desc()), lambda row: SurrogateView.model_validate(row.Surrogate))


@router.post("/surrogates", status_code=202, dependencies=OPERATOR)
def add_published_surrogate(new: NewSurrogate, store: TheStore, by: Actor) -> SurrogateView:
    return get_surrogate(surrogates.add(store, new.name, by=by), store)


@router.post(
    "/surrogate-files",
    status_code=202,
    dependencies=OPERATOR,
    max_body_size=MAX_SURROGATE_BYTES,
    openapi_extra=RAW_BODY,
)
def upload_surrogate(name: Name, file: Upload, store: TheStore, by: Actor) -> SurrogateView:
    """The body is a file from `redloop surrogate train`, of up to 512 MB."""
    return get_surrogate(surrogates.add(store, name, file, by=by), store)


@router.get("/surrogates/{surrogate_id}")
def get_surrogate(surrogate_id: PathId, store: TheStore) -> SurrogateView:
    with store.read() as session:
        return SurrogateView.model_validate(find(session, Surrogate, surrogate_id))


@router.delete("/surrogates/{surrogate_id}", status_code=204, dependencies=OPERATOR)
def delete_surrogate(surrogate_id: PathId, store: TheStore, by: Actor) -> None:
    surrogates.delete(store, surrogate_id, by=by)
