import os
import pickle
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import catalog
from catalog.formats.pickles import read_pickle
from tests.support.classified import write_pickle

_TYPES = arrays.integer_dtypes() | arrays.unsigned_integer_dtypes() | arrays.floating_dtypes()


@given(
    arrays.arrays(_TYPES, arrays.array_shapes(min_dims=0, min_side=0)),
    st.booleans(),
    st.integers(0, pickle.HIGHEST_PROTOCOL),
)
def test_any_numeric_array_survives_any_protocol(tmp_path_factory, array, transposed, protocol):
    array = array.T if transposed else array
    content = {b"data": [array], "plain": (1, 2.5, None, b"", b"\xff", "é", np.int16(7))}
    read = read_pickle(write_pickle(tmp_path_factory.mktemp("p") / "file", content, protocol))
    np.testing.assert_array_equal(read["data"][0], array)
    assert read["data"][0].shape == array.shape
    assert read["plain"] == content["plain"]


def test_a_python_2_pickle_reads_as_numpy_reads_it(tmp_path):
    def text(data):
        return pickle.BINSTRING + struct.pack("<i", len(data)) + data

    data = b"".join(
        [
            b"\x80\x02}" + text(b"data"),
            b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R",
            b"(K\x01K\x02K\x02\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R",
            b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb",
            b"\x89" + text(b"\x00\x80\xe9\xff") + b"tbs.",
        ]
    )
    (tmp_path / "old").write_bytes(data)
    assert read_pickle(tmp_path / "old")["data"].tolist() == [[0, 128], [233, 255]]


def test_python_2s_default_protocol_holds_any_bytes(tmp_path):
    lines = [
        *("(dS'data'", "cnumpy.core.multiarray", "_reconstruct", "(cnumpy", "ndarray", "(I0"),
        *("tS'b'", "tR(I1", "(I4", "tcnumpy", "dtype", "(S'u1'", "I0", "I1", "tR(I3", "S'|'"),
        *("NNNI-1", "I-1", "I0", "tbI00", r"S'\x00\n\xe9\\'", "tbsS'name'", r'S"it\x27s"', "s."),
    ]
    (tmp_path / "old").write_text("\n".join(lines))
    read = read_pickle(tmp_path / "old")
    assert (read["data"].tolist(), read["name"]) == ([0, 10, 233, 92], "it's")


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_shared_parts_read_as_pickle_reads_them(tmp_path, protocol):
    array, names = np.arange(300, dtype=">i2"), ["cat", True] * 2000
    content = {"a": array, "b": array, "c": array[::2].copy(), 7: {"x": names}, "names": names}
    np.testing.assert_equal(read_pickle(write_pickle(tmp_path / "f", content, protocol)), content)


def test_a_pickle_cannot_call_a_function(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(catalog.DataError, match=r"file asks for .*mkdir"):
        read_pickle(write_pickle(tmp_path / "file", {"data": MakesFolder()}))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (pickle.dumps({"data": np.array([None])}), "an array of the type 'O"),
        (pickle.dumps({"data": np.zeros(99)})[:-40], "cut short"),
        (pickle.dumps([1]), "holds a list"),
        (b"", "cut short"),
        (b"<html>", "no pickle"),
        (pickle.dumps({"a": 1}) * 2, "more follows"),
    ],
    ids=["objects", "cut", "list", "empty", "page", "two"],
)
def test_other_content_is_refused_with_its_cause(tmp_path, data, cause):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(catalog.DataError, match=cause):
        read_pickle(tmp_path / "file")
