import io

import numpy as np
from PIL import Image

import catalog
from tests.support.cli import pack
from tests.support.data import encoded, photo, photo_rows, write_coco
from tests.support.tasks import npy, register_rows


def test_splits_that_share_a_file_overlap(check, arrow_dataset):
    name = arrow_dataset(photo_rows(6, captions=2), role="train")
    catalog.register("val", subset={"of": name, "last": 1}, role="eval")

    train, val = check(name, "val")

    assert (train["flagged"], train["sound"]) == ({"overlap": ("fault", [10])}, 10)
    assert val["findings"] == {}


def test_copies_are_found_under_other_names_and_in_other_containers(check, arrow_dataset, tmp_path):
    rows = photo_rows(4)
    images = {
        "new.jpg": encoded(photo(50)),
        "renamed.jpg": rows[2]["image"],
        "converted.png": encoded(Image.open(io.BytesIO(rows[0]["image"])), "PNG"),
    }
    catalog.register("train", source=write_coco(tmp_path, images), role="train")
    splits = arrow_dataset(rows[:2], name="val"), arrow_dataset(rows[2:], name="test")

    finding = check("train", *splits)[0]["findings"]["overlap"]

    assert finding["message"].endswith("val, test")
    assert [(example["index"], example["reason"]) for example in finding["examples"]] == [
        (1, "it equals record 0 of test"),
        (2, "it equals record 0 of val"),
    ]


def test_ready_pixels_overlap_with_the_files_that_they_came_from(check, arrow_dataset, tmp_path):
    rows = [{"image": encoded(photo(n, (16, 16)), "PNG"), "caption": "a"} for n in range(3)]
    ready = pack(arrow_dataset(rows, role="train"), tmp_path / "raw", "--raw", "--size", 16)

    train, _ = check(ready, arrow_dataset(rows[1:2], name="val"))

    assert train["flagged"] == {"overlap": ("fault", [1])}


def test_features_overlap_whatever_their_number_type(check, tmp_path):
    def clips(name, values, dtype, **entry):
        rows = [{"caption": "a", "features": npy(np.full((2, 3), n, dtype))} for n in values]
        return register_rows(tmp_path, rows, name=name, **entry)

    train, _ = check(clips("train", [1, 2], "f2", role="train"), clips("val", [2, 3], "f8"))

    assert train["flagged"] == {"overlap": ("fault", [1])}


def test_equal_ids_equal_roles_and_damaged_files_are_no_overlap(check, arrow_dataset):
    rows = photo_rows(3)
    rows[0]["image"] = b"broken"
    others = [row | {"image": encoded(photo(90 + row["image_id"]))} for row in rows[1:]]
    names = [
        arrow_dataset(rows, name="a", role="train"),
        arrow_dataset(rows, name="b", role="train"),
        arrow_dataset([rows[0], *others], name="c"),
        arrow_dataset(rows[:1], name="d"),
    ]

    assert [[*report["findings"]] for report in check(*names)] == [["damaged"]] * 4


def test_a_copy_within_a_dataset_is_a_note(check, arrow_dataset):
    rows = photo_rows(4)
    rows[3]["image"] = rows[1]["image"]

    report = check(arrow_dataset(rows))

    assert (report["flagged"], report["sound"]) == ({"duplicate": ("note", [3])}, 4)
    assert report["findings"]["duplicate"]["examples"][0]["reason"] == "it equals record 1"
