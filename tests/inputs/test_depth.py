import cv2
import numpy as np
import pytest

from redloop_models.images import BadImages, read_images
from support.inputs import levels

TWELVE_BIT = np.rint(levels(0) * (4095 / 255)).astype(np.uint16)


@pytest.mark.parametrize("name", ["grey.png", "grey.tif", "colour.png", "colour.tif"])
def test_twelve_bits_in_a_sixteen_bit_file_are_refused_until_the_depth_is_given(tmp_path, name):
    channels = 1 if name.startswith("grey") else 3
    cv2.imwrite(str(tmp_path / name), TWELVE_BIT[..., :channels][..., ::-1])
    with pytest.raises(BadImages, match=r"nearly black.*--bit-depth 12"):
        read_images(tmp_path)
    assert np.array_equal(
        np.rint(read_images(tmp_path, bit_depth=12)[0] * 255), levels(0).transpose(2, 0, 1)[:channels]
    )
    assert read_images(tmp_path, bit_depth=16)[0].max() < 0.07
    with pytest.raises(BadImages, match="10 bits hold 0 to 1023"):
        read_images(tmp_path, bit_depth=10)


def test_a_dark_picture_among_bright_ones_is_named(tmp_path):
    cv2.imwrite(str(tmp_path / "dark.png"), TWELVE_BIT[..., 0])
    cv2.imwrite(str(tmp_path / "bright.png"), TWELVE_BIT[..., 0] * 16)
    assert read_images(tmp_path).notes == [
        "These 16-bit pictures come out nearly black, and may hold fewer bits: dark.png."
    ]


def test_twelve_bits_in_an_array(tmp_path):
    np.savez(tmp_path / "scans.npz", images=[TWELVE_BIT])
    with pytest.raises(BadImages, match="--bit-depth 12"):
        read_images(tmp_path / "scans.npz")
    assert read_images(tmp_path / "scans.npz", bit_depth=12)[0] == pytest.approx(TWELVE_BIT.transpose(2, 0, 1) / 4095)
