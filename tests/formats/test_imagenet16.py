import json

import numpy as np
import pytest

import catalog
from catalog.formats.imagenet16 import PUBLISHED_MD5
from tests.support.classified import random_pixels, stored_pixels, write_pickle

LABELS = [1000, 120, 1, 121, 151, 200, 7]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DATASET", str(tmp_path))
    for n in range(1, 11):
        batch = {"data": random_pixels(7, 16, n), "labels": LABELS if n != 3 else [999] * 7}
        write_pickle(tmp_path / f"ImageNet16/train_data_batch_{n}", batch)
    return tmp_path / "ImageNet16"


@pytest.mark.parametrize(
    ("part", "count"), [("", 1000), ("_120", 120), ("_150", 150), ("_200", 200)]
)
def test_a_variant_keeps_its_first_classes_in_file_order(folder, part, count):
    kept = [
        (image.reshape(3, 16, 16).transpose(1, 2, 0), label - 1)
        for n in range(1, 11)
        for image, label in zip(
            random_pixels(7, 16, n), LABELS if n != 3 else [999] * 7, strict=True
        )
        if label <= count
    ]
    records = catalog.get(f"imagenet16{part}_train")
    assert [record["class_id"] for record in records] == [label for _, label in kept]
    np.testing.assert_array_equal(stored_pixels(records), [image for image, _ in kept])
    facts = catalog.metadata(records.name)
    assert len(facts.thing_classes) == facts.num_classes == count


def test_names_come_from_the_authors_list_once_it_is_there(folder):
    assert catalog.get("imagenet16_120_train")[0]["class_name"] == "120"
    (folder / "map_clsloc.txt").write_text("".join(f"n0 {n} kind_{n}\n" for n in range(1, 1001)))
    assert catalog.get("imagenet16_120_train")[0]["class_name"] == "kind 120"


def test_a_file_that_is_not_the_published_one_draws_a_warning(folder, caplog):
    catalog.get("imagenet16_train")
    assert "train_data_batch_10 differs from the published file" in caplog.text


def test_the_checksums_are_the_published_ones(real_data):
    assert (
        json.loads((real_data / "nas-benchmark/imagenet16_md5.json").read_text()) == PUBLISHED_MD5
    )


def test_zero_based_labels_are_refused(folder):
    write_pickle(folder / "val_data", {"data": random_pixels(2, 16), "labels": [0, 1]})
    with pytest.raises(catalog.DataError, match=r"val_data has the label 0, .* from 1 to 1000"):
        catalog.get("imagenet16_test")
