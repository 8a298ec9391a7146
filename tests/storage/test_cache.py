import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pyarrow as pa
import pytest

import catalog
from catalog.storage.cache import CacheLabel, cached_table
from catalog.storage.inventory import inventory
from tests.support.cli import invoke


@pytest.fixture
def lines(tmp_path, monkeypatch):
    """A dataset with a caption a line, and the list of times that it was read."""
    monkeypatch.setenv("CATALOG_CACHE", str(tmp_path / "cache"))
    reads = []

    @catalog.register_format("lines")
    def read(source):
        reads.append(source)
        time.sleep(0.05)
        for line in source.files[0].read_text().splitlines():
            yield pa.record_batch({"caption": [line.encode("ascii").decode()]})

    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.txt").write_text("one\ntwo")
    catalog.register("mine", source={"format": "lines", "files": [tmp_path / "data/a.txt"]})
    return reads


def texts():
    return [record["captions"][0] for record in catalog.get("mine")]


def listed():
    items = json.loads(invoke("cache", "--json"))["items"]
    return [(item["kind"], item["for"], item["complete"]) for item in items]


def test_readers_that_start_together_build_once_and_leave_the_source_alone(lines, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: texts(), range(4))) == [["one", "two"]] * 4
    assert len(lines) == 1
    assert [path.name for path in (tmp_path / "data").iterdir()] == ["a.txt"]


def test_a_changed_source_is_read_again_even_with_its_size_and_time_restored(lines, tmp_path):
    texts()
    source = tmp_path / "data/a.txt"
    before = source.stat()
    source.write_text("six\nten")
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert texts() == ["six", "ten"]


@pytest.mark.parametrize("damage", [lambda p: p.unlink(), lambda p: p.write_bytes(b"ARROW1")])
def test_a_deleted_or_damaged_table_is_rebuilt(lines, tmp_path, damage):
    texts()
    [table] = (tmp_path / "cache").rglob("*.arrow")
    damage(table)
    assert texts() == ["one", "two"]


def test_a_failed_build_removes_its_own_files_and_no_others(lines, tmp_path):
    tables = tmp_path / "cache/tables"
    tables.mkdir(parents=True)
    unfinished = {tables / f"{'a' * 32}.titles", tables / f".{'a' * 32}.arrow.0.partial"}
    for path in unfinished:
        path.write_text('"Decompressing other.arrow"\n')
    (tmp_path / "data/a.txt").write_text("one\ntwö", encoding="utf-8")

    with pytest.raises(UnicodeError):
        texts()

    assert set(tables.iterdir()) == unfinished
    assert listed() == [("copy", ["other.arrow"], False)]


def test_a_build_that_waited_for_a_failed_one_is_listed(lines, tmp_path):
    attempts = count()

    @catalog.register_format("flaky")
    def read(source):
        if next(attempts) == 0:
            time.sleep(0.2)
            raise KeyError
        return pa.table({"caption": ["one"]})

    catalog.register("flaky", source={"format": "flaky"})
    with ThreadPoolExecutor(2) as pool:
        openings = [pool.submit(catalog.get, "flaky") for _ in range(2)]

    assert {type(opening.exception()) for opening in openings} == {KeyError, type(None)}
    assert listed() == [("index", ["flaky"], True)]


@pytest.mark.parametrize(
    ("title", "kind", "owner"),
    [
        ('"Indexing mine"', "index", "mine"),
        ('"Decompressing my shard.tar.gz"', "copy", "my shard.tar.gz"),
        ('"Caching mine"', "derived", "mine"),
        ('"Reading /data/caf\\u00e9"', "derived", "/data/café"),
    ],
)
def test_the_titles_of_the_first_release_are_still_read(lines, tmp_path, title, kind, owner):
    texts()
    [titles] = (tmp_path / "cache").rglob("*.titles")
    assert titles.read_text() == '{"kind": "index", "owner": "mine"}\n'
    titles.write_text(f"{title}\n")
    assert listed() == [(kind, [owner], True)]

    assert texts() == ["one", "two"]
    assert len(lines) == 1
    assert listed() == [(kind, sorted({owner, "mine"}), True)]


def test_a_source_whose_name_is_not_utf8_is_listed(lines):
    name = os.fsdecode(b"caf\xe9.tar.gz")
    cached_table("key", lambda: pa.table({"n": [1]}), CacheLabel("copy", name))
    assert [item.users for item in inventory()] == [(name,)]


def test_an_unusable_cache_folder_names_the_variable(lines, tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(catalog.DataError, match=r"mine: .*CATALOG_CACHE"):
        texts()
