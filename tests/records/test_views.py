import json
import pickle
import shutil
from itertools import count

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import catalog
from tests.support.data import photo_rows, write_shard

with_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
numbers = count()
caption = st.none() | st.text(max_size=3)
list_cells = st.lists(st.none() | st.lists(caption, max_size=3), max_size=7)
full_cells = st.lists(st.lists(st.text(max_size=3), max_size=3), max_size=7)


@with_fixtures
@given(
    st.lists(list_cells | full_cells | st.lists(caption, max_size=7), max_size=3),
    st.sampled_from(["caption", "image"]),
    st.integers(1, 8),
)
def test_records_agree_with_a_plain_loop(tmp_path, shards, per, chunk):
    name, files, expected = f"case{next(numbers)}", [], []
    for arr_id, cells in enumerate([*shards, [["never empty"]]]):
        table = pa.table({"image": [b"x"] * len(cells), "caption": cells})
        files.append(write_shard(tmp_path / f"{name}_{arr_id}.arrow", table, chunk=chunk))
        for cur_id, cell in enumerate(cells):
            texts = [t for t in (cell if isinstance(cell, list) else [cell]) if t is not None]
            groups = [[text] for text in texts] if per == "caption" else [texts] * bool(texts)
            expected += [(arr_id, cur_id, group) for group in groups]
    catalog.register(name, source={"format": "arrow", "files": files}, per=per)
    records = catalog.get(name)
    assert [(r["arr_id"], r["cur_id"], r["captions"]) for r in records] == expected
    assert [records[n] for n in range(len(records))] == list(records)


@with_fixtures
@given(st.slices(27), st.slices(27))
def test_slices_agree_with_a_list(captions, first, second):
    records = catalog.get(captions)
    assert list(records[first][second]) == list(records)[first][second]


@pytest.mark.slow
@with_fixtures
@given(st.lists(st.integers(0, 53), min_size=1), st.integers(1, 60))
def test_nested_views_agree_with_lists(captions, chosen, first):
    a, b, c, d = (f"view{next(numbers)}" for _ in range(4))
    catalog.register(a, concat=[captions, captions])
    catalog.register(b, subset={"of": a, "indices": chosen})
    catalog.register(c, concat=[b, captions])
    catalog.register(d, subset={"of": c, "first": first})
    plain = list(catalog.get(captions))
    assert list(catalog.get(d)) == ([(plain * 2)[n] for n in chosen] + plain)[:first]


def test_records_behave_as_a_sequence(captions):
    records = catalog.get(captions)
    assert records[-1] == records[np.int64(26)] == next(reversed(records))
    assert records == list(records) != records[1:]
    assert records.index(records[5]) == 5
    for index in (27, -28):
        with pytest.raises(IndexError, match="27 records"):
            records[index]
    records[0]["captions"].append("edited")
    assert records[0]["captions"] == ["picture 0 caption 0"]


def test_fractions_are_seeded_distinct_and_nested(captions):
    def drawn(fraction, seed):
        subset = {"of": captions, "fraction": fraction, "seed": seed}
        catalog.register("part", subset=subset, override=True)
        return [record["captions"][0] for record in catalog.get("part")]

    assert len(set(drawn(1, 0))) == 27
    assert drawn(1 / 3, 0) == drawn(2 / 3, 0)[:9] != drawn(1 / 3, 1)
    assert len(drawn(0.001, 0)) == 1


def test_per_on_a_derived_entry_reaches_its_sources(captions):
    catalog.register("images", concat=[captions, captions], per="image")
    assert len(catalog.get("images")) == 28
    catalog.register("some", subset={"of": captions, "indices": [20]})
    with pytest.raises(catalog.ConfigError, match='subset "some"'):
        catalog.register("changed", concat=["some"], per="image")


def test_a_concats_records_lead_to_their_own_sources_images(arrow_dataset):
    rows = photo_rows(4)
    members = [arrow_dataset(rows[:2], name="a"), arrow_dataset(rows[2:], name="b")]
    catalog.register("both", concat=members)
    for record, row in zip(catalog.get("both"), rows, strict=True):
        table = catalog.metadata(record["dataset"]).arrows[record["arr_id"]]
        assert table["image"][record["cur_id"]].as_py() == row["image"]
    with pytest.raises(AttributeError, match="several sources"):
        _ = catalog.metadata("both").arrows


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("[4, 0, 10]", None),
        ("4\n0\n10\n", None),
        ("\ufeff4\r\n\r\n0\r\n010", None),
        ("4; 0, 10", None),
        ('{"train": [4, 0, 10], "valid": [1]}', "train"),
        (json.dumps({"train": ["int", ["4", "0", "10"]]}), "train"),
    ],
)
def test_indices_can_come_from_a_file(captions, write_yaml, text, key):
    catalog.register("part", subset={"of": captions, "indices": write_yaml(text, "i"), "key": key})
    assert list(catalog.get("part")) == [catalog.get(captions)[n] for n in (4, 0, 10)]


@pytest.mark.parametrize(
    ("text", "key", "cause"),
    [
        ("27", None, "only 27 records"),
        ("", None, "is empty"),
        ("index\n1", None, "'index'"),
        ("[1.5]", None, "1.5"),
        ("[true]", None, "True"),
        ("[1,", None, "cannot read"),
        ('{"train": [1]}', "trian", 'mean "train"'),
        ('{"train": [1]}', None, "`key`"),
        ("[1]", "train", "Remove `key`"),
    ],
)
def test_a_faulty_index_file_is_named_with_its_cause(captions, write_yaml, text, key, cause):
    path = write_yaml(text, "indices.txt")
    catalog.register("part", subset={"of": captions, "indices": path, "key": key})
    with pytest.raises(catalog.DataError) as error:
        catalog.get("part")
    for fragment in ("part", str(path), cause):
        assert fragment in str(error.value)


def test_records_pickle_as_paths(arrow_dataset):
    records = catalog.get(arrow_dataset(photo_rows(200, captions=5), role="train"))[3:]
    records[0]
    assert len(pickle.dumps(records)) < 2000
    assert pickle.loads(pickle.dumps(records)) == records


def test_unpickled_records_refuse_a_replaced_file(arrow_dataset, tmp_path):
    pickled = pickle.dumps(catalog.get(arrow_dataset(photo_rows(2))))
    write_shard(tmp_path / "mine_0.arrow", photo_rows(3))
    with pytest.raises(catalog.DataError, match="was changed"):
        pickle.loads(pickled)[0]


def test_a_fingerprint_follows_the_content_and_not_name_or_place(arrow_dataset, tmp_path):
    original = catalog.get(arrow_dataset(photo_rows(3)))
    copy = shutil.copy(tmp_path / "mine_0.arrow", tmp_path / "copy.arrow")
    catalog.register("copy", source={"format": "arrow", "files": [copy]})
    edited = photo_rows(3)
    edited[1]["caption"] = ["picture 1 caption 9"]
    others = [catalog.get(arrow_dataset(edited, name="edited")), original[::-1]]
    assert original.fingerprint() == catalog.get("copy").fingerprint()
    assert len({records.fingerprint() for records in (original, *others)}) == 3
