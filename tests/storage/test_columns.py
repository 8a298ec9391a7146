import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from catalog.storage.columns import Cells, Column

texts, numbers = st.text(max_size=4), st.integers(0, 100)
KINDS = {
    pa.int8(): st.integers(-128, 127),
    pa.uint64(): st.integers(0, 2**64 - 1),
    pa.float32(): st.floats(allow_nan=False, width=32),
    pa.bool_(): st.booleans(),
    pa.string(): texts,
    pa.large_string(): texts,
    pa.string_view(): texts,
    pa.binary(): st.binary(max_size=4),
    pa.dictionary(pa.int8(), pa.string()): texts,
    pa.list_(pa.string()): st.lists(st.none() | texts, max_size=3),
    pa.large_list(pa.list_(pa.int32())): st.lists(st.lists(numbers, max_size=2), max_size=2),
    pa.list_(pa.int16(), 2): st.lists(numbers, min_size=2, max_size=2),
    pa.list_(pa.struct([("a", pa.int8())])): st.lists(st.fixed_dictionaries({"a": numbers})),
    pa.null(): st.none(),
}


def drawn(data, kind, values):
    """A column of sliced chunks, some of its cells, and what pyarrow lists for those."""
    values = st.none() | values if data.draw(st.booleans()) else values
    lists = data.draw(st.lists(st.lists(values, min_size=3, max_size=12), min_size=1, max_size=3))
    chunks = [pa.array(own, kind)[data.draw(st.integers(0, 2)) :] for own in lists]
    column = Column(kind, len(chunks))
    column.add(0, chunks)
    places = [(number, row) for number, chunk in enumerate(chunks) for row in range(len(chunk))]
    chosen = data.draw(st.lists(st.sampled_from(places), min_size=1)) * data.draw(st.integers(1, 9))
    expected = [chunks[number].to_pylist()[row] for number, row in chosen]
    return column, Cells(*np.array(chosen).T), expected


@pytest.mark.parametrize("kind", KINDS, ids=str)
@given(st.data())
def test_cells_are_those_that_pyarrow_lists(kind, data):
    column, cells, expected = drawn(data, kind, KINDS[kind])
    assert repr(column.values(cells)) == repr(expected)


@pytest.mark.parametrize("item", [texts, st.none() | texts], ids=["dense", "with nulls"])
@given(st.data())
def test_items_are_counted_without_the_nulls(item, data):
    column, cells, lists = drawn(data, pa.list_(pa.string()), st.lists(item, max_size=3))
    lists = [[text for text in own or () if text is not None] for own in lists]
    positions = [data.draw(st.integers(-1, len(own) - 1)) for own in lists]

    found = column.items(cells, np.array(positions))

    assert found == [own if n < 0 else [own[n]] for own, n in zip(lists, positions, strict=True)]


@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary()], ids=str)
@given(st.data())
def test_spans_hold_the_cells_bytes(kind, data):
    column, cells, expected = drawn(data, kind, st.binary(max_size=5))
    spans = zip(*(own.tolist() for own in column.spans(cells)), strict=True)
    found = [
        pa.foreign_buffer(at, size, column).to_pybytes() if size else b"" for at, size in spans
    ]
    assert found == [cell or b"" for cell in expected]
