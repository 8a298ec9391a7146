"""What users stored must open in every later release. Never regenerate these fixtures."""

import json
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import catalog
from tests.support.compare import levels_apart
from tests.support.data import photo
from tests.support.stored import require_parquet

V1 = Path(__file__).parent / "fixtures/v1"
#: A source in every format, with what the first release made of it.
FORMATS = V1 / "formats"
PINS = {pin["name"]: pin for pin in json.loads((FORMATS / "pins.json").read_text())}


@pytest.fixture(autouse=True)
def _loaded(_registry):
    catalog.load_yaml(V1 / "datasets.yaml")
    catalog.load_yaml(FORMATS / "datasets.yaml")


@pytest.mark.parametrize("name", ["v1_files", "v1_raw"])
def test_packed_shards_hold_their_captions_and_pixels(name):
    [batch] = catalog.build_loader(name, batch_size=10, train=False, recipe="stretch")
    assert batch["captions"] == [[f"picture {n} caption {k}"] for n in range(5) for k in range(2)]
    assert batch["width"].tolist() == [8] * 10
    for image, number in zip(batch["image"], batch["image_id"], strict=True):
        assert (
            levels_apart(image, photo(number, (8, 6)).resize((4, 4), Image.Resampling.BILINEAR)) < 1
        )


@pytest.mark.parametrize("case", json.loads((V1 / "states.json").read_text()))
def test_a_state_resumes_with_the_batches_that_followed_it(case):
    loader = catalog.build_loader(case["name"], batch_size=2, infinite=True)
    loader.load_state_dict(case["state"])
    assert [batch.get("b", batch)["index"].tolist() for batch in islice(loader, 3)] == case["next"]


@pytest.mark.parametrize("name", PINS)
def test_every_format_keeps_its_records_fingerprint_order_and_keys(name):
    if "parquet" in name or "mix" in name:
        require_parquet()
    pin, records = PINS[name], catalog.get(name)
    options = {"batch_size": 1, "train": True, "infinite": True, "workers": 0}
    loader = catalog.build_loader(name, mapper=lambda _, key: {"key": str(key)}, **options)

    loader.load_state_dict(pin["state"])

    assert [[int(b["index"]), *b["key"]] for b in islice(loader, 4)] == pin["next"]
    assert records.fingerprint() == pin["state"]["fingerprint"]
    text = json.dumps(list(records[:3])).replace(f"{FORMATS}/", "").replace(str(FORMATS), "")
    assert json.loads(text) == pin["records"]


@pytest.mark.parametrize("recipe", ["deit", "imagenet_1k", "cifar"])
def test_an_augmented_batch_keeps_its_draws(recipe):
    pinned = np.load(FORMATS / "augmented.npz")
    options = {"recipe": recipe, "size": 16, "normalize": True, "cutout": 3}

    [batch] = catalog.build_loader("pin_arrow", batch_size=12, train=True, seed=5, **options)

    assert batch["index"].tolist() == pinned["index"].tolist()
    assert batch["tokens"]["input_ids"][:, :10].tolist() == pinned["input_ids"].tolist()
    # One level is 0.017. Other versions of torch and libjpeg may round a few pixels otherwise.
    assert np.abs(batch["image"].numpy() - pinned[recipe]).mean(axis=(1, 2, 3)).max() < 0.005
