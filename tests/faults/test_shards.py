"""Shards that are cut short, replaced or damaged. A mistake here ends in a signal, hence forks."""

import io
import os
import platform
import re
import tarfile
from itertools import islice

import numpy as np
import pytest

import catalog
from catalog import build_loader
from tests.support.compare import assert_same
from tests.support.data import photo_rows, write_shard
from tests.support.forks import outcome_in_child

KERNEL = [*map(int, re.findall(r"\d+", platform.release())[:2])]


def cut(path):
    os.truncate(path, 100)


def overwrite(path):
    path.write_bytes(path.read_bytes().replace(b"picture", b"pasture"))


def rename_over(path):
    write_shard(path.with_name("new"), photo_rows(9, captions=2, first=20)).replace(path)


@pytest.fixture
def shard(captions, tmp_path):
    os.utime(path := tmp_path / "mine_1.arrow", (0, 0))
    return path


def test_a_shard_cut_short_between_runs_is_named(shard):
    list(build_loader("mine", batch_size=4))
    cut(shard)

    with pytest.raises(catalog.DataError, match=rf"mine: cannot read {shard}.*Copy or write it"):
        build_loader("mine", batch_size=4)


@pytest.mark.parametrize("change", [overwrite, rename_over])
def test_a_state_is_refused_once_a_shard_is_replaced(shard, change):
    state = build_loader("mine", batch_size=4).state_dict()
    change(shard)

    with pytest.raises(catalog.StateError, match=r"mine: cannot resume.*other data"):
        build_loader("mine", batch_size=4).load_state_dict(state)


@pytest.mark.parametrize("change", [cut, overwrite])
@pytest.mark.parametrize("infinite", [False, True])
def test_a_shard_written_to_between_epochs_stops_the_next(shard, change, infinite):
    def train():
        loader = build_loader("mine", batch_size=4, workers=0, infinite=infinite)
        batches = iter(loader)
        list(islice(batches, len(loader)))
        change(shard)
        next(batches if infinite else iter(loader))

    with pytest.raises(catalog.DataError, match=rf"mine: {shard} was changed.*Open the dataset"):
        outcome_in_child(train)


@pytest.mark.parametrize("change", [rename_over, os.unlink, os.utime])
def test_a_loader_keeps_its_data_when_a_shard_is_renamed_over_removed_or_touched(shard, change):
    expected = list(build_loader("mine", batch_size=4))
    loader = build_loader("mine", batch_size=4)
    change(shard)

    assert_same(list(loader), expected)


def test_a_shard_cut_under_worker_processes_is_an_error(shard):
    def train():
        loader = build_loader("mine", batch_size=4, worker_type="process", infinite=True)
        for _ in islice(loader, 1000):
            cut(shard)

    with pytest.raises(catalog.CatalogError, match="mine: "):
        outcome_in_child(train)


@pytest.mark.skipif(KERNEL < [5, 14], reason="older kernels can only send SIGBUS")
def test_a_mapped_image_that_cannot_be_read_is_an_error_and_no_signal(tmp_path, impatient):
    with tarfile.open(archive := tmp_path / "a.tar", "w") as tar:
        for number, row in enumerate(photo_rows(20)):
            for suffix, content in (("jpg", row["image"]), ("txt", b"a caption")):
                (member := tarfile.TarInfo(f"{number:02}.{suffix}")).size = len(content)
                tar.addfile(member, io.BytesIO(content))
    catalog.register("mine", source={"format": "webdataset", "files": [archive]}, role="train")

    def train():
        for _ in build_loader("mine", batch_size=10, workers=0, shuffle=False, max_bad=20):
            cut(archive)

    with pytest.raises(catalog.DataError, match=r"mine: record 10 \('10.jpg' in .*cut short"):
        outcome_in_child(train)


@pytest.mark.slow
@pytest.mark.parametrize("compression", [None, "lz4"])
def test_any_damaged_byte_gives_batches_or_our_error(tmp_path, compression):
    rows = [row | {"image_id": f"a_{n}.jpg"} for n, row in enumerate(photo_rows(4, captions=2))]
    whole = write_shard(tmp_path / "whole", rows, chunk=2, compression=compression).read_bytes()
    inside_images = {
        at + n
        for row in rows
        if (at := whole.find(row["image"])) > 0
        for n in range(len(row["image"]))
    }
    places = sorted(set(range(len(whole))) - inside_images)

    def read_all():
        rng, refused = np.random.default_rng(0), 0
        for trial in range(250):
            damaged = bytearray(whole)
            damaged[rng.choice(places)] ^= rng.choice([1, 8, 0x40, 0x80, 0xFF])
            (path := tmp_path / f"{trial}.arrow").write_bytes(damaged)
            source = {"format": "arrow", "files": [path]}
            catalog.register("mine", source=source, role="train", override=True)
            try:
                list(build_loader("mine", batch_size=8, size=4, workers=0, drop_last=False))
            except catalog.CatalogError as error:
                refused += str(error).startswith("mine")
        return refused

    assert outcome_in_child(read_all) > 20
