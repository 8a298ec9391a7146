import contextlib
import io
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from catalog.image.decode import decode
from tests.support.data import encoded, photo


def by_pillow(data):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    if image.mode.startswith("I"):
        return np.stack([np.asarray(image) / 257] * 3, axis=2)
    return np.asarray(image.convert("RGBA"))[..., :3]


def turned(orientation, format="JPEG", size=(40, 20)):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(photo(1, size), format, exif=exif)


def test_every_odd_image_is_upright_rgb(shared):
    files = sorted((shared / "data/odd_images").iterdir())
    assert len(files) > 40
    for file in files:
        pixels, expected = decode(file.read_bytes()), by_pillow(file.read_bytes())
        assert (pixels.dtype, pixels.shape) == (np.uint8, expected.shape), file.name
        assert np.abs(pixels - expected.astype(float)).max() <= 1, file.name


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(10))
def test_orientation_is_applied_once_on_every_decoder(format, orientation):
    data = turned(orientation, format)
    assert decode(data).shape[:2] == ((40, 20) if 5 <= orientation <= 8 else (20, 40))
    assert np.abs(decode(data).astype(int) - by_pillow(data)).max() <= 1


def test_sixteen_bit_grey_is_scaled_and_not_clipped():
    ramp = Image.fromarray(np.array([[0, 0x8000, 0xFFFF]], np.uint16))
    assert decode(encoded(ramp, "PNG")).tolist() == [[[0] * 3, [128] * 3, [255] * 3]]


def test_a_harmless_quirk_is_forgiven():
    data = encoded(photo(0))
    stray = data.replace(b"\xff\xda", b"\0\0\xff\xda")
    assert np.abs(decode(stray).astype(int) - decode(data)).max() <= 1


def with_size(data, side):
    at = data.index(b"\xff\xc0") + 5
    return data[:at] + struct.pack(">HH", side, side) + data[at + 4 :]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"<html>404</html>", "not an image"),
        (encoded(photo(0, (200, 200)))[:-900], "truncated"),
        (encoded(photo(0), "PNG")[:-900], "truncated"),
        (encoded(photo(0), "EPS"), "not an image"),
        (with_size(encoded(photo(0)), 60_000), "the limit set by CATALOG_MAX_PIXELS"),
    ],
    ids=range(6),
)
def test_damage_is_refused_with_its_reason(data, reason):
    with pytest.raises(ValueError, match=reason):
        decode(data)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@settings(max_examples=300)
@given(
    st.sampled_from(["JPEG", "JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "JPEG2000"]),
    st.integers(0, 330),
    st.integers(0, 255),
    st.booleans(),
)
def test_a_damaged_header_raises_nothing_but_value_error(format, at, byte, cut):
    data = turned(6, format)
    with contextlib.suppress(ValueError), pytest.MonkeyPatch.context() as patch:
        patch.setenv("CATALOG_MAX_PIXELS", "1000000")  # A damaged size must not take gigabytes.
        pixels = decode(data[:at] + bytes([byte]) + (b"" if cut else data[at + 1 :]))
        assert pixels.shape[2] == 3
