"""Wherever the kernel reads a header, it agrees with Python's reader, which asks Pillow."""

import io
import struct

import numpy as np
import pytest
from PIL import Image

from catalog.image.decode import read_header
from tests.support.data import encoded, photo
from tests.support.gpu import awkward_images

pytestmark = pytest.mark.filterwarnings("ignore:.*(EXIF|Truncated|Metadata|Tag data)")


def by_kernel(kernel, data, max_pixels=10**6):
    array, header = np.frombuffer(data, np.uint8), np.empty((4, 1), np.int64)
    kernel.read_headers(np.array([array.ctypes.data, array.size]), max_pixels, header)
    return tuple(header[:, 0].tolist()) if header.any() else None


def with_exif(order, orientation, **options):
    """A camera's name comes before the orientation, and its text lies behind the directory."""
    entries = struct.pack(f"{order}HHII HHIHH", 0x010F, 2, 8, 38, 0x0112, 3, 1, orientation, 0)
    start = {"<": b"II", ">": b"MM"}[order] + struct.pack(f"{order}HIH", 42, 8, 2)
    exif = b"Exif\0\0" + start + entries + bytes(4) + b"Camera1\0"
    return encoded(photo(0, (48, 36)), exif=exif, **options)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("orientation", range(10))
def test_exif_is_read_in_either_byte_order_and_prevails_over_xmp(kernel, order, orientation):
    file = with_exif(order, orientation, xmp=b'<x tiff:Orientation="3"/>')
    expected = 36, 48, orientation if 1 <= orientation <= 8 else 1, True
    assert by_kernel(kernel, file) == read_header(file)[:4] == expected


@pytest.mark.parametrize(
    "text", ['<x tiff:Orientation="{}"/>', "<tiff:Orientation>{}</tiff:Orientation>"]
)
def test_a_turn_that_only_xmp_gives_is_left_to_pillow(kernel, text):
    upright, turned = (encoded(photo(0), xmp=text.format(n).encode()) for n in (1, 6))
    assert (by_kernel(kernel, upright), by_kernel(kernel, turned)) == ((36, 48, 1, 1), None)


def test_the_limit_on_pixels_is_exact(kernel):
    file = encoded(photo(0, (48, 36)))
    assert by_kernel(kernel, file, 48 * 36)
    assert by_kernel(kernel, file, 48 * 36 - 1) is None


def test_real_photographs_need_no_python(kernel, shared):
    paths = [*(shared / "data/coco/val2017").iterdir(), *shared.glob("data/odd_images/Landscape*")]
    for path in paths:
        with Image.open(path) as picture:
            expected = picture.height, picture.width, picture.getexif().get(0x0112) or 1
        assert by_kernel(kernel, path.read_bytes(), 10**8)[:3] == expected


@pytest.mark.slow
def test_a_damaged_header_is_read_as_by_python_or_left_to_it(kernel):
    rng, files = np.random.default_rng(0), [*awkward_images(), with_exif("<", 6), with_exif(">", 8)]
    answered = 0
    for _ in range(20_000):
        data = bytearray(files[rng.integers(len(files))])
        for _ in range(rng.integers(1, 4)):
            data[rng.integers(240)] = rng.choice([0, 1, 3, 0x12, 0xFF, rng.integers(256)])
        found, header = by_kernel(kernel, bytes(data)), read_header(bytes(data))
        if found and header:
            answered += 1
            assert (found, False) == (header[:4], header.is_rgb)
        elif found:  # The damage lies in a table, which libjpeg will read.
            with pytest.raises(OSError):  # noqa: PT011
                Image.open(io.BytesIO(data))
    assert 5000 < answered < 15_000
