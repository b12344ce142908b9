import io
import shutil

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image

from redloop.api import make_app
from redloop.resources import datasets, tokens
from redloop.schemas.service import NewToken
from redloop.store.originals import Catalogue, Originals
from redloop.store.tables import Dataset
from redloop_models.images import read_images
from redloop_workers.worker import Worker
from support.inputs import levels, write

SIZES = [(6, 8), (300, 200), (9, 5)]


@pytest.fixture
def api(laptop):
    token = tokens.issue(laptop, NewToken(name="me", role="admin")).token
    return TestClient(
        make_app(laptop), base_url="http://127.0.0.1/api/v1", headers={"Authorization": f"Bearer {token}"}
    )


@pytest.mark.parametrize(
    ("pictures", "files", "digest"),
    [
        (["dog/10.png", "cat/2.png", "cat/B.png", "dog/b.png"], {}, "b97cebefb21e64a8"),
        (
            ["pets/a.png", "pets/b.png"],
            {"labels_csv": "filename,label,class_id\na,dog,4\nb,cat,7\nc,owl,1\n"},
            "59131e8807d2e166",
        ),
        (["pets/1.png", "pets/2.png"], {}, "96e14d6a13d51ff9"),
    ],
)
def test_pictures_have_the_digest_that_the_first_release_gave_them(laptop, tmp_path, pictures, files, digest):
    images = read_images(write(tmp_path / "set", pictures, **files))
    assert datasets.find_or_add(laptop, "set", images).digest.startswith(digest)


def test_arrays_have_the_digest_that_the_first_release_gave_them(laptop, tmp_path):
    np.savez(tmp_path / "set.npz", images=[levels(0), levels(1)], labels=[3, 1])
    assert datasets.find_or_add(laptop, "set", read_images(tmp_path / "set.npz")).digest.startswith("5b42969072fefcb9")


def test_each_picture_is_stored_at_its_own_size(store, tmp_path):
    pictures = [levels(number, *size) for number, size in enumerate(SIZES)]
    folder = write(tmp_path / "set", {f"{number}.png": picture for number, picture in enumerate(pictures)})
    dataset = datasets.find_or_add(store, "set", read_images(folder))
    originals = Originals(store, dataset)
    assert dataset.shape == []
    assert originals.shapes == Catalogue.of(dataset).shapes == [(3, *size) for size in SIZES]
    for position in (2, 0, 1, 2):
        assert np.array_equal(originals[position], pictures[position].transpose(2, 0, 1).astype(np.float32) / 255)
    assert datasets.find_or_add(store, "again", read_images(folder)).id == dataset.id
    write(folder, {"1.png": levels(7, *SIZES[1])})
    assert datasets.find_or_add(store, "changed", read_images(folder)).id != dataset.id


def test_a_data_set_as_the_first_release_stored_it(laptop, api, tmp_path):
    images = read_images(write(tmp_path / "set", ["cat/1.png", "dog/2.png"]))
    known = datasets.find_or_add(laptop, "set", images)
    blob = laptop.blobs.put_array(known.folder, images.pixels)
    with laptop.write() as session:
        row = session.get(Dataset, known.id)
        row.pixels_blob, row.details = blob, None
        row.catalogue = {key: row.catalogue[key] for key in ("ids", "names", "labels", "class_names")}
    assert api.get(f"datasets/{known.id}").json()["classes"] == [
        {"name": "cat", "count": 1},
        {"name": "dog", "count": 1},
    ]
    assert api.get(f"datasets/{known.id}/images").json()["items"][1]["shape"] == [3, 6, 8]
    for dataset in (row, datasets.find_or_add(laptop, "set", images)):
        assert np.array_equal(Originals(laptop, dataset)[1], images[1])


def test_an_upload_shows_its_split_classes_and_pictures(laptop, api, tmp_path):
    pictures = {
        f"{split}/{name}/{k}.png": levels(k, 300, 200)
        for split in ("train", "test")
        for name in ("cat", "dog")
        for k in range(3)
    }
    archive = tmp_path / shutil.make_archive(tmp_path / "set", "zip", write(tmp_path / "set", pictures))
    query = {"name": "set.zip", "split": "train", "sample": 4}
    address = f"datasets/{api.post('datasets', params=query, content=archive.read_bytes()).json()['id']}"
    assert api.get(f"{address}/images").status_code == 409
    assert Worker(laptop).work()

    view = api.get(address).json()
    assert (view["splits"], view["split"], view["count"], view["sampled_from"]) == (["train", "test"], "train", 4, 6)
    assert view["classes"] == [{"name": "cat", "count": 2}, {"name": "dog", "count": 2}]
    page = api.get(f"{address}/images", params={"label": "dog", "limit": 1, "offset": 1}).json()
    (image,) = page["items"]
    assert (page["total"], image["label"], image["name"][:10]) == (2, "dog", "train/dog/")
    thumbnail = f"{address}/images/{image['position']}/thumbnail"
    assert Image.open(io.BytesIO(api.get(thumbnail, params={"side": 30}).content)).size == (20, 30)
    whole = Image.open(io.BytesIO(api.get(thumbnail, params={"side": 1024}).content))
    assert np.array_equal(whole, pictures[image["name"]])
    assert api.get(f"{address}/images/4/thumbnail").status_code == 404

    again = api.post(f"{address}/again", json={"split": "tset"}).json()["id"]
    assert Worker(laptop).work()
    assert "no split tset" in api.get(f"datasets/{again}").json()["problem"]
    assert api.delete(address).status_code == 204
    mended = api.post(f"datasets/{again}/again", json={"split": "test"}).json()["id"]
    assert Worker(laptop).work()
    (view,) = api.get("datasets").json()["items"]
    assert (view["id"], view["count"], view["reading"]["split"], view["can_read_again"]) == (mended, 6, "test", True)


def test_a_class_name_file_from_a_browser(api):
    assert api.post("class-names", json={"text": '{"1": "dog", "0": "cat"}', "file_name": "a.json"}).json() == [
        "cat",
        "dog",
    ]
    assert len(api.post("class-names", json={"text": "imagenet"}).json()) == 1000
    assert api.post("class-names", json={"text": "cat"}).is_client_error
