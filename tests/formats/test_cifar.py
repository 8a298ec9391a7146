import pickle

import numpy as np
import pytest
from torchvision import datasets

import catalog
from tests.support.classified import random_pixels, stored_pixels, write_pickle


@pytest.fixture(autouse=True)
def _no_checksums_in_torchvision(monkeypatch):
    monkeypatch.setattr(datasets.cifar, "check_integrity", lambda *_: True)


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("DATASET", str(tmp_path))
    ten, hundred = tmp_path / "cifar-10-batches-py", tmp_path / "cifar-100-python"
    write_pickle(ten / "batches.meta", {"label_names": list("abcdefghij")})
    for n in range(1, 6):
        batch = {"data": random_pixels(3, 32, n), "labels": [n, 9, 0]}
        write_pickle(ten / f"data_batch_{n}", batch)
    names = {"fine_label_names": [f"f{n}" for n in range(100)], "coarse_label_names": ["x", "y"]}
    write_pickle(hundred / "meta", names)
    batch = {"data": random_pixels(2, 32), "fine_labels": [99, 4], "coarse_labels": [0, 1]}
    write_pickle(hundred / "test", batch)
    return tmp_path


@pytest.mark.parametrize(
    ("name", "oracle"), [("cifar10_train", datasets.CIFAR10), ("cifar100_test", datasets.CIFAR100)]
)
def test_pixels_labels_and_names_agree_with_torchvision(root, name, oracle):
    expected, records = oracle(root, train=name.endswith("train")), catalog.get(name)
    np.testing.assert_array_equal(stored_pixels(records), expected.data)
    assert [record["class_id"] for record in records] == expected.targets
    assert [r["class_name"] for r in records] == [expected.classes[n] for n in expected.targets]
    assert catalog.metadata(name).thing_classes == expected.classes


def test_the_real_sample_with_its_bytes_keys_reads(real_data):
    batch = pickle.loads((real_data / "cifar-10-batches-py/test_batch").read_bytes())
    records = catalog.get("cifar10_test")
    pixels = stored_pixels(records).transpose(0, 3, 1, 2).reshape(100, -1)
    np.testing.assert_array_equal(pixels, batch[b"data"])
    assert [record["class_name"] for record in records[:4]] == ["cat", "ship", "ship", "airplane"]


def test_coarse_labels_are_an_option(root):
    files = root / "cifar-100-python/test"
    catalog.register(
        "mine", source={"format": "cifar", "files": files, "options": {"coarse": True}}
    )
    assert [record["class_name"] for record in catalog.get("mine")] == ["x", "y"]


def test_changed_names_are_not_served_from_the_cache(root):
    catalog.get("cifar10_train")
    write_pickle(root / "cifar-10-batches-py/batches.meta", {"label_names": list("ABCDEFGHIJ")})
    assert catalog.get("cifar10_train")[0]["class_name"] == "B"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"labels": [0, 1]}, "each of its 3 images"),
        ({"labels": [0, 1, 1.5]}, "one whole number"),
        ({"labels": [0, 1, 10]}, "the label 10"),
        ({"data": random_pixels(3, 16)}, "3072 values"),
        ({"data": np.zeros((3, 3072))}, "uint8"),
    ],
)
def test_a_faulty_batch_is_named_with_its_cause(root, change, cause):
    batch = {"data": random_pixels(3, 32), "labels": [0, 1, 2]} | change
    write_pickle(root / "cifar-10-batches-py/data_batch_4", batch)
    with pytest.raises(catalog.DataError, match=f"cifar10_train: .*data_batch_4.*{cause}"):
        catalog.get("cifar10_train")
