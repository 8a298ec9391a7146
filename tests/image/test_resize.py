import io
from functools import partial

import numpy as np
import pytest
from PIL import Image, ImageOps

from catalog.core import native
from catalog.core.rng import KeyedRng
from catalog.image import resize as cpu
from catalog.image.decode import decode
from catalog.image.geometry import RandomResizedCrop, Stretch, window_of
from catalog.image.resize import INTERPOLATIONS, resize
from tests.support.data import encoded, photo


@pytest.fixture
def decoded_shapes(monkeypatch):
    """What the path without the kernel decodes."""
    shapes = []
    monkeypatch.setattr(native, "kernel", None)
    monkeypatch.setattr(
        cpu, "resize", lambda p, *rest: shapes.append(p.shape[:2]) or resize(p, *rest)
    )
    return shapes


def placing(geometry, key):
    return partial(window_of, geometry, rng=KeyedRng.of_key(key))


def distance_from_pillow(data, place, interpolation):
    picture = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB")
    rows, columns = place(picture.height, picture.width)
    box = columns.start, rows.start, columns.start + columns.length, rows.start + rows.length
    expected = picture.crop(box).resize((columns.kept, rows.kept), INTERPOLATIONS[interpolation])
    return np.abs(cpu.render(data, place, interpolation) - np.asarray(expected, float)).mean()


@pytest.mark.parametrize(("size", "decoded"), [(224, 1200), (200, 600), (100, 300), (50, 150)])
def test_a_large_jpeg_is_decoded_at_a_reduced_scale(decoded_shapes, size, decoded):
    data = encoded(photo(0, (1600, 1200)))
    assert distance_from_pillow(data, placing(Stretch((size, size)), 0), "bilinear") < 1
    assert decoded_shapes[0][0] == decoded


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_reduced_real_photographs_stay_within_one_level(shared, interpolation):
    for n, file in enumerate(sorted((shared / "data/coco/val2017").iterdir())[:24]):
        geometry = (Stretch, RandomResizedCrop)[n % 2](((12, 12), (28, 28), (56, 56))[n % 3])
        assert distance_from_pillow(file.read_bytes(), placing(geometry, n), interpolation) < 1


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_reduced_crop_lands_in_the_same_place_in_every_orientation(decoded_shapes, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    waves = np.sin(np.indices((801, 1001)) / 25).sum(axis=0) * 60 + 128
    data = encoded(Image.fromarray(waves.astype(np.uint8)), exif=exif, quality=95)
    place = placing(RandomResizedCrop((20, 20), (0.5, 0.9)), orientation)
    assert distance_from_pillow(data, place, "bilinear") < 1
    assert max(decoded_shapes[0]) <= 126


@pytest.mark.parametrize(
    "coding", [{}, {"subsampling": 0}, {"restart_marker_rows": 1}, {"progressive": True}]
)
def test_skipping_the_rows_below_a_crop_changes_no_pixel(decoded_shapes, coding):
    noise = np.random.default_rng(0).integers(0, 256, (203, 150, 3), np.uint8)
    data = encoded(Image.fromarray(noise), **coding)
    for key in range(30):
        place = placing(RandomResizedCrop((48, 48)), key)
        expected = resize(decode(data), place(203, 150), "bilinear")
        assert (cpu.render(data, place, "bilinear") == expected).all()
    assert (min(decoded_shapes)[0] < 203) == ("progressive" not in coding)


def test_a_cut_file_is_unreadable_wherever_the_crop_lies():
    data = encoded(photo(0, (150, 400)))[:-300]
    for key in range(10):
        with pytest.raises(ValueError, match="truncated"):
            cpu.render(data, placing(RandomResizedCrop((48, 48)), key), "bilinear")
