import pickle
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from catalog.formats import csv
from tests.support.tables import as_csv, open_table, pairs

COMMA = {"separator": ","}


@pytest.mark.slow
@given(st.lists(st.sampled_from("abcde"), min_size=1, max_size=20))
def test_rows_group_by_image_and_keep_their_order_by_caption(tmp_path_factory, images):
    rows = [(image, f"caption {n}") for n, image in enumerate(images)]
    file, text = tmp_path_factory.mktemp("t") / "t.csv", as_csv([("image", "caption"), *rows])
    grouped = {}
    for image, caption in rows:
        grouped.setdefault(image, []).append(caption)

    with patch.object(csv, "ROWS", 3):  # So that groups span chunks.
        by_image = pickle.loads(pickle.dumps(open_table(file, text, per="image", options=COMMA)))
        by_caption = open_table(file, text, per="caption", options=COMMA)

    assert pairs(by_image) == [(image, *captions) for image, captions in grouped.items()]
    assert pairs(by_caption) == rows
    assert [record["cur_id"] for record in by_caption] == [*range(len(rows))]
    keys = by_caption.select(np.arange(len(rows))).image_keys().tolist()
    for marks in (keys, [record["image_id"] for record in by_caption]):
        assert [marks.index(mark) for mark in marks] == [images.index(image) for image in images]


def test_clips_group_by_video_and_range(tmp_path):
    rows = [
        ("007", 0, 4, "a"),
        ("007", "[4, 9]", "[6, 12]", "b"),
        ("7", 0, 4, "c"),
        ("007", "[0]", 4.0, "d"),
    ]
    text = as_csv([("video_id", "start", "end", "sentence"), *rows])
    records = open_table(tmp_path / "t.csv", text, per="image", features="/npy")
    assert [(r["feature_file"], r["start"], r["end"], r["captions"]) for r in records] == [
        ("/npy/007.npy", [0], [4], ["a", "d"]),
        ("/npy/007.npy", [4, 9], [6, 12], ["b"]),
        ("/npy/7.npy", [0], [4], ["c"]),
    ]
