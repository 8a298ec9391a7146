import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from catalog.storage.shard import Blobs


@given(
    chunks=st.lists(st.lists(st.none() | st.binary(max_size=5), max_size=4), max_size=4),
    kind=st.sampled_from([pa.binary(), pa.large_binary(), pa.binary_view()]),
    skipped=st.integers(0, 3),
)
def test_cells_are_those_that_pyarrow_lists(chunks, kind, skipped):
    column = pa.chunked_array(chunks, kind)[skipped:]
    blobs = Blobs(column)

    assert [bytes(blobs[row]) for row in range(len(column))] == [
        cell or b"" for cell in column.to_pylist()
    ]


def test_a_cell_is_not_copied():
    cells = pa.array([b"first", None, b"third"])

    found = np.frombuffer(Blobs(pa.chunked_array([cells]))[2], np.uint8)

    assert found.ctypes.data == cells.buffers()[2].address + len(b"first")
