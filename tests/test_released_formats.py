"""What users stored must open in every later release. Never regenerate these fixtures."""

import json
from itertools import islice
from pathlib import Path

import pytest
from PIL import Image

import catalog
from tests.support.compare import levels_apart
from tests.support.data import photo

V1 = Path(__file__).parent / "fixtures/v1"


@pytest.fixture(autouse=True)
def _loaded(_registry):
    catalog.load_yaml(V1 / "datasets.yaml")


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
