from collections import Counter

import pyarrow as pa
import pytest

import catalog
from catalog.records import one_per_image as module
from catalog.records.one_per_image import one_per_image
from tests.support.tasks import register_rows

NAMES = ["a.jpg", "b.jpg", "a.jpg", "c.jpg", "b.jpg", "a.jpg", "d/a.jpg"]


def chosen(name, field, seed=0):
    records = catalog.get(name)
    positions = one_per_image(records.view, seed).tolist()
    assert positions == sorted(set(positions))
    return [records[position][field] for position in positions]


@pytest.mark.parametrize("encode", [pa.array, lambda names: pa.array(names).dictionary_encode()])
def test_each_file_keeps_one_record_across_datasets(tmp_path, encode):
    for name, folder in [("one", "x"), ("same", "x"), ("other", "y")]:
        register_rows(
            tmp_path, pa.table({"image": encode(NAMES)}), name=name, images=tmp_path / folder
        )
    catalog.register("all", concat=["one", "same", "other"])
    expected = {f"{tmp_path / folder}/{name}" for folder in "xy" for name in NAMES}
    assert sorted(chosen("all", "file_name")) == sorted(expected)


def test_embedded_images_go_by_their_id_within_a_shard(tmp_path):
    for name in ("one", "other"):
        rows = [{"image": b"", "image_id": id_} for id_ in (5, None, 6, 5, None)]
        register_rows(tmp_path, rows, name=name)
    catalog.register("both", concat=["one", "other"])
    assert Counter(chosen("both", "image_id")) == {5: 2, 6: 2, None: 4}


def test_without_names_or_ids_each_row_is_an_image(arrow_dataset):
    name = arrow_dataset([{"image": b"", "caption": ["a", "b", "c"]}] * 4, per="caption")
    assert chosen(name, "cur_id") == [0, 1, 2, 3]


def test_the_seed_draws_each_record_of_an_image_equally_often(tmp_path):
    view = catalog.get(register_rows(tmp_path, pa.table({"image": NAMES}), images=tmp_path)).view
    counts = Counter(p for seed in range(600) for p in one_per_image(view, seed).tolist())
    for position, name in enumerate(NAMES):
        assert counts[position] == pytest.approx(600 / NAMES.count(name), abs=45)


def test_the_choice_does_not_depend_on_how_much_is_read_at_once(tmp_path, monkeypatch):
    table = pa.table({"image": [f"{n * n % 101}.jpg" for n in range(900)]})
    register_rows(tmp_path, table, images=tmp_path)
    catalog.register("shuffled", subset={"of": "mine", "fraction": 0.9})
    at_once = chosen("shuffled", "cur_id", seed=4)
    monkeypatch.setattr(module, "_LEAST_STEP", 7)
    assert chosen("shuffled", "cur_id", seed=4) == at_once
    assert len(at_once) == 51


def test_the_entry_key_sample_image_takes_true_or_a_seed(captions):
    def kept(value):
        catalog.register("some", concat=[captions], sample_image=value, override=True)
        return [(record["image_id"], *record["captions"]) for record in catalog.get("some")]

    assert [image for image, _ in kept(True)] == list(range(14))
    assert kept(True) == kept(0) != kept(1)
    assert len(kept(False)) == 27
