import io
import json
from pathlib import Path
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from catalog.formats.tables import json_items

_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@given(st.lists(_VALUES, max_size=6), _VALUES, st.integers(1, 40), st.sampled_from([None, 2]))
def test_items_do_not_depend_on_where_the_blocks_end(items, other, block, indent):
    def reader(content):
        return json_items.JsonItems(io.StringIO(json.dumps(content, indent=indent)), Path())

    with patch.object(json_items, "BLOCK", block):
        assert list(reader(items).rows()) == items
        lines = "\n".join(json.dumps({"item": item}, indent=indent) for item in items)
        rows = json_items.JsonItems(io.StringIO(lines), Path()).rows()
        assert [row["item"] for row in rows] == items
        wrapped = reader({"before": other, "rows": items, "after": other})
        assert [item for _, item in wrapped.under("rows")] == items


def test_the_first_item_comes_before_the_file_is_read():
    text = json.dumps([{"caption": "x" * 1000}] * 5000)
    file = io.StringIO(text)
    next(json_items.JsonItems(file, Path()).rows())
    assert file.tell() < len(text) / 2
