import json

import numpy as np
import pytest

import catalog
from tests.support.classified import stored_pixels, write_pickle

NAMES = [
    n for n in catalog.names() if catalog.metadata(n).get("evaluator_type") == "classification"
]


@pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith("demo")])
def test_missing_data_says_where_it_is_published_and_where_it_goes(name, tmp_path, monkeypatch):
    monkeypatch.setenv("DATASET", str(tmp_path))
    with pytest.raises(catalog.MissingDataError, match=f"(?s){tmp_path}.*DATASET.*https://"):
        catalog.get(name)


@pytest.mark.parametrize(
    ("parts", "file", "batch", "side", "count"),
    [
        (
            {"cifar100_search_valid": "xvalid", "cifar100_search_test": "xtest"},
            "cifar100-test-split.txt",
            "cifar-100-python/test",
            32,
            10000,
        ),
        (
            {"imagenet16_120_search_valid": "xvalid", "imagenet16_120_search_test": "xtest"},
            "imagenet-16-120-test-split.txt",
            "ImageNet16/val_data",
            16,
            6000,
        ),
    ],
)
def test_search_parts_follow_the_published_split_files(
    shared, tmp_path, monkeypatch, parts, file, batch, side, count
):
    monkeypatch.setenv("DATASET", str(tmp_path))
    (tmp_path / "nas-benchmark").symlink_to(shared / "data/nas-benchmark")
    data = np.zeros((count, 3 * side * side), np.uint8)
    write_pickle(tmp_path / batch, {"data": data, "labels": [1] * count}, protocol=4)
    write_pickle(tmp_path / "cifar-100-python/meta", {"fine_label_names": ["a", "b"]})
    published = json.loads((tmp_path / "nas-benchmark" / file).read_text())
    for name, key in parts.items():
        rows = [record["cur_id"] for record in catalog.get(name)]
        assert rows == [*map(int, published[key][1])]
        assert len(rows) == catalog.metadata(name).expect


def test_the_demos_search_halves_make_up_its_training_split():
    halves = [catalog.get(f"demo_classes_search_{half}") for half in ("train", "valid")]
    assert [*halves[0], *halves[1]] == list(catalog.get("demo_classes_train"))
    assert all(len({record["class_id"] for record in half}) == 10 for half in halves)


def test_the_demos_classes_can_be_learnt():
    def features(name):
        records = catalog.get(name)
        pixels = stored_pixels(records).reshape(len(records), -1, 3).astype(np.float32)
        tint = pixels - pixels.mean(axis=2, keepdims=True)
        return tint.mean(axis=1), np.array([record["class_id"] for record in records])

    (known, labels), (unknown, truth) = features("demo_classes_train"), features("demo_classes_val")
    distances = np.square(unknown[:, None] - known).sum(axis=2)
    assert (labels[distances.argmin(axis=1)] == truth).mean() > 0.95
