import io
import os

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from redloop_models.images import BadImages, read_images

BYTES = np.random.default_rng(0).integers(0, 256, (5, 3, 6, 8), np.uint8)
PIXELS = BYTES.astype(np.float32) / 255
LABELS = np.array([2, 0, 1, 1, 3])


@pytest.fixture(params=[".npz", ".pt"])
def read(request, tmp_path):
    def read(size=None, channels=None, **arrays):
        path = tmp_path / f"images{request.param}"
        if request.param == ".npz":
            np.savez(path, **arrays)
        else:
            torch.save(
                {name: value if isinstance(value, list) else torch.tensor(value) for name, value in arrays.items()},
                path,
            )
        return read_images(path, size=size, channels=channels)

    return read


@pytest.mark.parametrize(
    "images",
    [PIXELS, BYTES, BYTES / 255, BYTES.astype(np.int64), PIXELS.transpose(0, 2, 3, 1), BYTES.transpose(0, 2, 3, 1)],
    ids=["float32", "uint8", "float64", "int64", "float last", "uint8 last"],
)
def test_the_same_pixels_in_any_form(read, images):
    result = read(images=images, labels=LABELS)
    assert result.pixels.dtype == np.float32
    assert np.array_equal(result.pixels, PIXELS)
    assert (result.ids, result.from_pictures) == ([0, 1, 2, 3, 4], False)


@pytest.mark.parametrize("labels", [LABELS[:, None], np.eye(4)[LABELS], LABELS.astype(float), LABELS.tolist()])
def test_labels_as_a_column_one_hot_floats_or_a_list(read, labels):
    assert read(images=PIXELS, labels=labels).labels == LABELS.tolist()


def test_ids_are_kept_and_labels_are_optional(read):
    result = read(images=PIXELS, image_ids=np.array([9, 2, 400, 7, 0]))
    assert (result.ids, result.labels) == ([9, 2, 400, 7, 0], None)
    assert read(images=PIXELS, image_ids=list("edcba")).names == list("edcba")


def test_grey_without_a_channel_axis_and_resizing(read):
    assert np.array_equal(read(images=BYTES[:, 0]).pixels, PIXELS[:, :1])
    flat = read(images=np.full((2, 6, 8), 0.25), size=(5, 4), channels=3).pixels
    assert flat == pytest.approx(np.full((2, 3, 4, 5), 0.25))


def test_rounding_error_is_clamped(read):
    images = PIXELS.copy()
    images[0, 0, 0, :2] = -3e-8, 1 + 2e-7
    assert read(images=images).pixels[0, 0, 0, :2].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": PIXELS * 4.7 - 2.1}, "ranges from -2.1 to 2.6.*undo the normalisation"),
        ({"images": BYTES.astype(float)}, "ranges from 0 to 255.*divide by 255"),
        ({"images": np.where(np.arange(5)[:, None, None, None] == 3, np.nan, PIXELS)}, "NaN.*position 3"),
        ({"images": PIXELS[0]}, r"shape \(3, 6, 8\)"),
        ({"images": PIXELS[:0]}, "no images"),
        ({"left": PIXELS, "right": PIXELS}, "no 'images', only: left, right"),
        ({"images": PIXELS, "labels": LABELS[:4]}, "5 images, but 'labels'"),
        ({"images": PIXELS, "labels": LABELS - 1}, "holds -1"),
        ({"images": PIXELS, "labels": LABELS / 2}, "holds 0.5"),
        ({"images": PIXELS, "labels": np.full((5, 4), 0.25)}, "not one-hot"),
        ({"images": PIXELS, "image_ids": LABELS}, "repeats 1"),
    ],
)
def test_refusals_name_the_file_and_the_cause(read, arrays, message):
    with pytest.raises(BadImages, match=rf"images\.(pt|npz): .*{message}"):
        read(**arrays)


def test_a_pickle_that_runs_code_is_not_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"images": Payload()}, tmp_path / "code.pt")
    np.savez(tmp_path / "code.npz", images=np.array([Payload()]))
    for name in ("code.pt", "code.npz"):
        with pytest.raises(BadImages, match="could run code"):
            read_images(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_a_damaged_npz_is_refused_or_read_right(tmp_path_factory, data):
    buffer = io.BytesIO()
    np.savez_compressed(buffer, images=BYTES)
    content = bytearray(buffer.getvalue())
    for _ in range(data.draw(st.integers(1, 3))):
        content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    path = tmp_path_factory.getbasetemp() / "damaged.npz"
    path.write_bytes(content[: data.draw(st.none() | st.integers(0, len(content)))])
    try:
        assert np.array_equal(read_images(path).pixels, PIXELS)
    except BadImages as error:
        assert "damaged.npz" in str(error)
