import re

import numpy as np

import catalog
from catalog.formats.demo import BACKGROUNDS, COLOURS


def test_the_splits_have_their_declared_sizes_and_share_no_caption():
    train, val = catalog.get("demo_train"), catalog.get("demo_val")
    assert (len(train), len(val)) == (12000, 200)
    captions = [caption for record in (*train, *val) for caption in record["captions"]]
    assert len(set(captions)) == len(captions) == 12800


def test_a_fresh_cache_gets_the_same_scenes(tmp_path, monkeypatch):
    first = catalog.metadata("demo_val").arrows[0]
    monkeypatch.setenv("CATALOG_CACHE", str(tmp_path))
    catalog.get("demo_val")
    assert len(list(tmp_path.rglob("*.arrow"))) == 1
    assert catalog.metadata("demo_val").arrows[0] == first


def test_captions_are_true():
    [batch] = catalog.build_loader("demo_val", batch_size=200, size=96)
    colour = "|".join(COLOURS)
    sides = {"left": (1, -1), "right": (1, 1), "above": (0, -1), "below": (0, 1)}
    for image, captions in zip(batch["image"], batch["captions"], strict=True):
        pixels = image.permute(1, 2, 0).numpy().astype(int)

        def where(rgb, pixels=pixels):
            return np.argwhere(np.abs(pixels - rgb).max(axis=2) < 25)

        for caption in captions:
            one, other = (where(COLOURS[name]) for name in re.findall(colour, caption))
            assert min(len(one), len(other)) > 100
            assert len(where(BACKGROUNDS[re.search("|".join(BACKGROUNDS), caption)[0]])) > 5000
            axis, sign = sides[re.search("|".join(sides), caption)[0]]
            if len(set(re.findall(colour, caption))) == 2:
                assert sign * (one.mean(axis=0) - other.mean(axis=0))[axis] > 20
