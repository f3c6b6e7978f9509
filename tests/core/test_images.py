import numpy as np
import pytest
from PIL import Image, ImageOps

from edgedet import EdgedetError
from edgedet.core.images import image_size, list_files, read_image


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
def test_exif_rotation_is_applied_once_and_alike(tmp_path, suffix, orientation):
    pixels = np.zeros((32, 48, 3), np.uint8)
    pixels[:16, :16] = 255
    exif, path = Image.Exif(), tmp_path / f"照片 1{suffix}"
    exif[0x0112] = orientation
    Image.fromarray(pixels).save(path, exif=exif)
    upright = ImageOps.exif_transpose(Image.open(path))
    assert image_size(path) == upright.size
    assert np.abs(read_image(path).astype(int) - np.array(upright)).mean() < 3


@pytest.mark.parametrize("content", [b"", b"not an image"])
@pytest.mark.parametrize("reader", [read_image, image_size])
def test_a_damaged_file_is_named(tmp_path, content, reader):
    (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(EdgedetError, match=r"bad\.jpg is damaged"):
        reader(tmp_path / "bad.jpg")


def test_listing_takes_any_case_and_depth_and_skips_hidden_files(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("b.JPG", "._b.JPG", "notes.txt", "sub/a.png"):
        (tmp_path / name).touch()
    assert list_files(tmp_path) == [tmp_path / "b.JPG", tmp_path / "sub/a.png"]
