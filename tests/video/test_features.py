import io
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from catalog.video.features import map_features, view_features
from tests.support.tasks import npy

VALUES = np.arange(12).reshape(4, 3)


@pytest.mark.parametrize("dtype", ["<f2", ">f4", "<f8", np.longdouble, "u1"])
@pytest.mark.parametrize(("order", "version"), [("C", (1, 0)), ("F", (2, 0)), ("C", (3, 0))])
def test_every_layout_that_numpy_writes_is_read(tmp_path, dtype, order, version):
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array(file, VALUES.astype(dtype, order=order), version)
    assert map_features(str(tmp_path / "a.npy")).tolist() == VALUES.tolist()


def test_a_file_is_mapped_and_not_read(tmp_path):
    sparse = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.float32, (2**20, 64))
    features = map_features(str(tmp_path / "a.npy"))
    sparse[-1] = 7
    assert features[-1].tolist() == [7] * 64


def archive():
    file = io.BytesIO()
    np.savez(file, VALUES)
    return file.getvalue()


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (npy(VALUES.astype(object)), "the type object"),
        (npy(VALUES.astype(complex)), "the type complex128"),
        (npy(VALUES.ravel()), r"\[12\], not \[frames, D\]"),
        (npy(VALUES)[:-1], "cut short of its 4 frames"),
        (npy(VALUES)[:40], "header is damaged"),
        (npy(np.empty((0, 2**40))), r"not \[frames, D\]"),
        (npy(VALUES)[:8] + (9000).to_bytes(2, "little") + b"-" * 8999 + b"1", "header is damaged"),
        (archive(), r"not a \.npy file"),
    ],
    ids=["pickle", "complex", "flat", "cut", "header", "wide", "deep", "archive"],
)
def test_other_content_is_refused(data, reason):
    with pytest.raises(ValueError, match=reason):
        view_features(memoryview(data))


@given(st.integers(0, 80), st.binary(max_size=3))
def test_a_damaged_header_raises_nothing_but_value_errors(at, damage):
    data = npy(VALUES)
    with suppress(ValueError):
        assert view_features(memoryview(data[:at] + damage + data[at + 1 :])).ndim == 2
