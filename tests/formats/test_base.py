import pyarrow as pa
import pytest

import catalog


def test_pieces_with_different_columns_are_explained():
    catalog.register_format("uneven")(
        lambda _: [pa.table({"caption": ["a"]}), pa.table({"b": [1]})]
    )
    catalog.register("mine", source={"format": "uneven"})
    with pytest.raises(catalog.DataError, match=r"mine: .*same columns"):
        catalog.get("mine")
