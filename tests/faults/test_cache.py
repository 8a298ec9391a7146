"""Indexing under kills, full disks, missing permissions and damage."""

import multiprocessing
import os
import shutil
import signal
import time
from contextlib import ExitStack

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import catalog
from tests.support.data import photo_rows, write_shard
from tests.support.forks import (
    child,
    disk_full_after,
    outcome_in_child,
    wait_until,
    without_privileges,
)

CAPTIONS = [f"{n}.jpg caption 0" for n in range(12)]


def captions():
    return [record["captions"][0] for record in catalog.get("mine")]


def set_modes(folder, writable):
    for path in (folder, *folder.rglob("*")):
        path.chmod((0o555 if path.is_dir() else 0o444) | 0o200 * writable)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_an_index_that_was_stopped_halfway_is_built_again(tmp_path, cache, stop):
    tester, halfway = os.getpid(), tmp_path / "halfway"

    @catalog.register_format("stalling")
    def read(source):
        yield pa.table({"caption": ["first"] * 5000})
        if os.getpid() != tester:
            halfway.touch()
            time.sleep(600)
        yield pa.table({"caption": ["last"]})

    def index():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        captions()

    catalog.register("mine", source={"format": "stalling"})
    with child(index) as process:
        wait_until(halfway.exists)
        assert next(cache.rglob("*.partial")).stat().st_size
        os.kill(process.pid, stop)
        process.join()

    assert captions() == ["first"] * 5000 + ["last"]
    assert not list(cache.rglob("*.partial"))


def test_a_full_disk_is_named_and_leaves_nothing_half_written(untouched, cache):
    with pytest.raises(catalog.DataError, match=rf"mine: cannot build {cache}.*free space"):
        outcome_in_child(captions, disk_full_after(500))

    assert not [*cache.rglob("*.arrow"), *cache.rglob("*.partial")]
    assert captions() == CAPTIONS


def test_a_read_only_dataset_folder_loads(untouched):
    def load():
        assert not os.access(untouched, os.W_OK, effective_ids=True)
        return [len(batch["image"]) for batch in catalog.build_loader("mine", batch_size=6)]

    set_modes(untouched.parent, writable=False)
    assert outcome_in_child(load, without_privileges) == [6, 6]
    set_modes(untouched.parent, writable=True)


@pytest.mark.parametrize("name", [".", "captions.json", "photos", "photos/3.jpg"])
def test_what_may_not_be_read_is_named(untouched, name):
    path = untouched.parent / name
    path.chmod(0)

    with pytest.raises(catalog.DataError, match=r"(?s)mine: .*(Permission denied|permissions)"):
        outcome_in_child(
            lambda: len([*catalog.build_loader("mine", batch_size=6, max_bad=12)]),
            without_privileges,
        )
    path.chmod(0o755)


def test_an_unwritable_cache_names_the_variable(untouched, cache):
    cache.mkdir(mode=0o555)

    with pytest.raises(catalog.DataError, match=rf"mine: cannot build {cache}.*CATALOG_CACHE"):
        outcome_in_child(captions, without_privileges)


def test_an_unwritable_cache_serves_what_it_holds_and_arrow_needs_none(
    untouched, cache, arrow_dataset
):
    captions()
    arrow_dataset(photo_rows(3), name="shard")
    set_modes(cache, writable=False)

    def read():
        return captions(), len([*catalog.build_loader("shard", batch_size=1)])

    assert outcome_in_child(read, without_privileges) == (CAPTIONS, 3)
    set_modes(cache, writable=True)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    suffix=st.sampled_from([".arrow", ".arrow", ".seal", ".titles"]),
    place=st.floats(0, 1, exclude_max=True),
    change=st.integers(0, 255),
)
def test_any_damage_to_a_cached_file_gives_the_right_records(photos, cache, suffix, place, change):
    captions()
    [path] = cache.rglob(f"*{suffix}")
    content = bytearray(path.read_bytes() or b"\0")
    at = int(place * len(content))
    content[at] ^= change
    path.write_bytes(content if change else content[:at])
    os.utime(path, ns=(0, at))  # A coarse clock might not have ticked since the writing.

    assert captions() == CAPTIONS


def test_a_copied_cache_is_checked_and_not_built_again(untouched, cache, monkeypatch):
    captions()
    copy = shutil.copytree(cache, cache.with_name("copy"))
    monkeypatch.setenv("CATALOG_CACHE", str(copy))
    [table] = copy.rglob("*.arrow")
    before = table.stat().st_ino

    assert captions() == CAPTIONS
    assert table.stat().st_ino == before


def test_a_damaged_copy_of_a_compressed_shard_is_made_again(tmp_path, cache):
    shard = write_shard(tmp_path / "a.arrow", photo_rows(2), compression="zstd")
    catalog.register("mine", source={"format": "arrow", "files": [shard]})
    expected = captions()
    [copy] = cache.rglob("*.arrow")
    copy.write_bytes(copy.read_bytes().replace(b"picture", b"pasture"))

    assert captions() == expected


def test_a_loader_outlives_the_deletion_of_its_cache(untouched, cache):
    loader = catalog.build_loader("mine", batch_size=12, shuffle=False)
    shutil.rmtree(cache)

    [batch] = loader
    assert batch["captions"] == [[caption] for caption in CAPTIONS]


def test_a_loader_outlives_a_touch_of_its_cache(untouched, cache):
    loader = catalog.build_loader("mine", batch_size=12)
    list(loader)
    for path in cache.rglob("*"):
        os.utime(path, (0, 0))

    assert len(list(loader)) == 1


@pytest.mark.slow
def test_processes_that_rebuild_a_table_together_all_get_it(untouched, cache):
    captions()
    [table] = cache.rglob("*.arrow")
    together = multiprocessing.get_context("fork").Barrier(4, table.unlink)

    def rebuild():
        for _ in range(15):
            together.wait(120)
            assert captions() == CAPTIONS

    with ExitStack() as stack:
        for process in [stack.enter_context(child(rebuild)) for _ in range(4)]:
            process.join()
            assert process.exitcode == 0
