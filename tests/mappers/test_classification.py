import numpy as np
import pyarrow as pa
import pytest
import torch

import catalog
from catalog import build_loader
from catalog.image.pipeline import ResidentPixels
from catalog.storage.ipc import pixel_array
from catalog.storage.row_batch import RowBatch
from catalog.storage.shard import Shard
from tests.support.compare import assert_same

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 3, 32, 32), np.uint8)


@pytest.fixture
def small():
    @catalog.register_format("small")
    def read(source):
        for start in (0, 25):
            rows = np.arange(40)[start : start + 25]
            yield pa.record_batch({"image": pixel_array(PIXELS[rows]), "class_id": rows % 7})

    entry = {"role": "train", "evaluator": "classification", "mapper": {"recipe": "cifar"}}
    catalog.register(
        "small", source={"format": "small"}, metadata={"mean": 0.5, "std": 0.25}, **entry
    )
    return "small"


def test_evaluation_only_normalises_with_the_datasets_statistics(small):
    [batch] = build_loader(small, batch_size=40, train=False)
    torch.testing.assert_close(batch["image"], (torch.from_numpy(PIXELS) / 255 - 0.5) / 0.25)
    assert_same(batch["class_id"], torch.arange(40) % 7)


def test_training_gives_a_shifted_and_perhaps_mirrored_image(small):
    [batch] = build_loader(small, batch_size=40, normalize=False)
    found = []
    for index, image in zip(batch["index"].tolist(), batch["image"].numpy(), strict=True):
        padded = np.pad(PIXELS[index], ((0, 0), (4, 4), (4, 4)))
        [match] = [
            (step, top, left)
            for step, top, left in np.ndindex(2, 9, 9)
            if (padded[..., :: 1 - 2 * step][:, top : top + 32, left : left + 32] == image).all()
        ]
        found.append(match)
    assert len(set(found)) > 30
    assert {step for step, _, _ in found} == {0, 1}


def test_ready_pixels_pass_through_no_python_for_each_image(small, monkeypatch):
    expected = [
        build_loader(small, batch_size=8).mapper.collate(s)
        for s in build_loader(small, batch_size=8, collate=False)
    ]
    for owner, method in ((RowBatch, "field"), (Shard, "embedded_image")):
        monkeypatch.setattr(owner, method, lambda *_: pytest.fail("a record was built"))
    assert_same(list(build_loader(small, batch_size=8)), expected)


def test_resident_pixels_are_the_stored_ones(small, monkeypatch):
    monkeypatch.setattr("catalog.image.pipeline._UPLOAD_BYTES", 7 * 3072)
    catalog.register("twice", concat=[small, small])
    records, chosen = catalog.get("twice"), np.array([79, 0, 26, 40, 24])
    resident = ResidentPixels(records.shards, torch.device("cpu"))
    assert (resident.take(records.select(chosen)).numpy() == PIXELS[chosen % 40]).all()


@pytest.mark.parametrize(("budget", "stays"), [(PIXELS.nbytes, True), (PIXELS.nbytes - 1, False)])
def test_a_set_stays_on_the_device_only_within_the_budget(small, monkeypatch, budget, stays):
    loader = build_loader(small, batch_size=8, device="meta", resident_bytes=budget, cutout=4)
    copies = []
    monkeypatch.setattr("catalog.image.batch.copy_pixels", lambda *arguments: copies.append(1))
    assert [batch["image"].device.type for batch in loader] == ["meta"] * 5
    assert len(copies) == (0 if stays else 5)


def test_records_without_classes_are_explained(captions):
    with pytest.raises(catalog.DataError, match=r'mine: .*"class_id".*columns'):
        list(build_loader(captions, batch_size=4, mapper="classification"))
