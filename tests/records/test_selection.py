import numpy as np
import pytest

import catalog
from tests.support.data import photo_rows, write_coco


def test_unreadable_records_are_collected_and_keep_their_first_reason(tmp_path):
    image = photo_rows(1)[0]["image"]
    source = write_coco(tmp_path, {"0.jpg": image, "1.jpg": None, "2.jpg": image, "3.jpg": None})
    catalog.register("mine", source=source)
    selection = catalog.get("mine").select(np.array([0, 3, 2, 1]))
    selection.raise_if_rejected()

    selection.reject(3, "too dark")
    assert [slot for slot, _ in selection.images()] == [0, 2]

    reasons = {slot: error.reason for slot, error in selection.rejected.items()}
    assert reasons == {1: "there is no such file", 3: "too dark"}
    with pytest.raises(catalog.BadRecordError, match=r"mine: record 3 .*3\.jpg.*no such file"):
        selection.raise_if_rejected()
