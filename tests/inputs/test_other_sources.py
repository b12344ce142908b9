"""HEIC, loose .npy files, FiftyOne's labels, torch's data sets, and names in an ASCII locale."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset

import redloop
from redloop.auditing.images import image_set
from redloop.errors import BadInput
from redloop.schemas.runs import RunSpec
from redloop_models.images import BadImages, read_images
from support.inputs import labels_of, write

LEVELS = np.random.default_rng(0).integers(256, size=(6, 8, 8, 3), dtype=np.uint8)
PIXELS, LABELS = LEVELS.transpose(0, 3, 1, 2) / np.float32(255), [2, 0, 1, 1, 0, 2]


def save_pictures(folder, names):
    for name, levels in zip(names, LEVELS, strict=False):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(levels).save(folder / name)


def test_a_heic_photo_is_read_upright(tmp_path):
    stored = Image.new("RGB", (64, 32), "blue")
    stored.paste("red", (0, 0, 32, 32))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # the left side is the top
    stored.save(tmp_path / "IMG_1.HEIC", exif=exif.tobytes(), quality=95)
    images = read_images(tmp_path)
    assert (images.shapes, images.notes) == ([(3, 64, 32)], [])
    np.testing.assert_allclose(images[0][:, [8, 56], 16], [[1, 0], [0, 0], [0, 1]], atol=0.03)
    assert read_images(tmp_path, size=(32, 64)).notes == []  # its header gives the upright size too


@pytest.mark.parametrize(
    ("images", "labels", "given"),
    [
        ("images", "labels", "images.npy"),
        ("fog", "labels", "fog.npy"),
        ("x_test", "y_test", "x_test.npy"),
        ("x_test", "y_test", "."),
        ("test/images", "test/labels", "."),
        ("images", "labels", "../all.zip"),
    ],
)
def test_an_npy_takes_its_labels_from_the_one_beside_it(tmp_path, images, labels, given):
    folder = tmp_path / "in"
    (folder / "test").mkdir(parents=True)
    for name, array in {images: LEVELS, labels: LABELS, "x_train": LEVELS[:2], "y_train": [0, 0]}.items():
        np.save(folder / name, array)
    shutil.make_archive(tmp_path / "all", "zip", tmp_path, "in")
    read = read_images(folder / given)
    assert read.labels == LABELS
    np.testing.assert_array_equal(read.pixels, PIXELS)
    sample = read_images(folder / given, sample=3)
    np.testing.assert_array_equal(sample.pixels, PIXELS[sample.ids])


def test_an_npy_whose_labels_are_unclear_or_cut_short_is_refused(tmp_path):
    np.save(tmp_path / "photos", LEVELS)
    assert read_images(tmp_path / "photos.npy").labels is None
    np.save(tmp_path / "grades", LABELS)
    with pytest.raises(BadImages, match="--labels-from grades"):
        read_images(tmp_path / "photos.npy")
    assert read_images(tmp_path / "photos.npy", labels_from="grades.npy").labels == LABELS
    os.truncate(tmp_path / "photos.npy", 500)
    with pytest.raises(BadImages, match="cut short"):
        read_images(tmp_path / "photos.npy", labels_from="none")


@pytest.mark.parametrize("split", ["", "validation/"])
@pytest.mark.parametrize("entry", [lambda label: label, lambda label: {"label": label, "confidence": 0.9}])
def test_fiftyones_labels(tmp_path, split, entry):
    names, classes = [f"{split}data/{number:06}.png" for number in range(3)], ["owl", "fox", "bee", "cat"]
    save_pictures(tmp_path, names)

    def read(classes, labels):
        content = {"classes": classes, "labels": {f"{n:06}": entry(label) for n, label in enumerate(labels)}}
        return read_images(write(tmp_path, {f"{split}labels.json": json.dumps(content)}))

    numbered = read(classes, [3, "0", 1.0])
    assert (numbered.labels, numbered.labelling.numbered_names) == ([3, 0, 1], {0: "owl", 1: "fox", 3: "cat"})
    assert list(labels_of(read(None, ["cat", "owl", "fox"])).values()) == ["cat", "owl", "fox"]
    with pytest.raises(BadImages, match="the label 4, but lists 4 classes"):
        read(classes, [4, 0, 1])
    with pytest.raises(BadImages, match=r"no label for \S*000001.png"):
        read(classes, [3, None, 1])


def test_a_picture_in_two_classes_is_named(tmp_path):
    save_pictures(tmp_path, ["cat/a.png", "dog/b.png"])
    shutil.copy(tmp_path / "cat/a.png", tmp_path / "cat/again.png")
    assert read_images(tmp_path).notes == []
    shutil.copy(tmp_path / "dog/b.png", tmp_path / "cat/c.png")
    (note,) = read_images(tmp_path).notes
    assert note.endswith("dog/b.png and cat/c.png.")


def test_accented_folders_keep_their_names_in_an_ascii_locale(tmp_path):
    save_pictures(tmp_path / "in", ["café/a.png", "thé/b.png"])
    (tmp_path / "names.txt").write_text("café\nthé\nñu\n", "utf-8")
    (tmp_path / "model.py").write_text("classify = lambda batch: batch.mean((2, 3)) - 1")
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    check = ["target", "check", "in", "--target", "model.py:classify", "--class-names", "names.txt"]
    said = subprocess.check_output([sys.executable, "-m", "redloop", *check], cwd=tmp_path, env=os.environ | locale)
    assert rb"caf\xe9" in said


class Stream(IterableDataset):
    def __iter__(self):
        return ({"image": image, "label": label} for image, label in zip(torch.tensor(PIXELS), LABELS, strict=True))


PAIRS = TensorDataset(torch.tensor(PIXELS), torch.tensor(LABELS))


@pytest.mark.parametrize(
    "source", [PAIRS, DataLoader(PAIRS, 4), DataLoader(PAIRS, None), Stream(), DataLoader(Stream(), 5)]
)
def test_a_torch_dataset_or_loader_is_read_with_its_labels(source):
    read = image_set(source, None, RunSpec(images=""))
    assert read.labels == LABELS
    np.testing.assert_array_equal(read.pixels, PIXELS)
    sample = image_set(source, None, RunSpec(images="", sample=3))
    assert sorted(sample.labels) == [0, 1, 2]
    assert sample.labels == [LABELS[position] for position in sample.ids]
    np.testing.assert_array_equal(sample.pixels, PIXELS[sample.ids])


def test_an_image_folder_is_audited_with_its_class_names(tmp_path):
    from torchvision.datasets import ImageFolder

    save_pictures(tmp_path / "in", ["cat/a.png", "dog/b.png", "fox/c.png"])
    pictures = Subset(ImageFolder(tmp_path / "in"), [2, 0])
    result = redloop.audit(lambda batch: batch.mean((2, 3)) - 1, pictures, rounds=1, strategy="random")
    assert result.archive.manifest.catalogue.labels == [2, 0]
    assert result.archive.manifest.catalogue.class_name(2) == "fox"
    np.testing.assert_array_equal(result.archive.as_read(0), PIXELS[2])


def test_a_normalised_dataset_is_refused():
    with pytest.raises(BadInput, match="undo the normalisation"):
        image_set(TensorDataset(torch.tensor(PIXELS) - 0.5), None, RunSpec(images=""))
