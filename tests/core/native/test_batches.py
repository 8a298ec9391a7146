"""A batch costs a fixed number of calls, however it is stored and however large it is."""

import io
import os
import resource
import sys
import tarfile
import threading
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import catalog
from catalog.core import native
from catalog.core.cancellation import CancelEvent, Cancelled, CancelToken
from catalog.records import image_groups
from catalog.storage.ipc import pixel_array
from tests.support.compare import assert_same
from tests.support.data import encoded, photo, photo_rows, write_shard
from tests.support.forks import capped, wait_until
from tests.support.processes import run_code
from tests.support.stored import require_parquet

COUNT = 96
#: The kernel's functions that release the GIL, and the libraries whose calls mostly do.
RELEASING = "page_in", "read_files", "render", "torch", "_io", "io", "posix", "PIL"


@pytest.fixture(params=["arrow", "webdataset", "parquet", "folder"])
def stored(request, tmp_path):
    """The name of the same records in each kind of storage."""
    rows, source = photo_rows(COUNT), {"format": request.param, "files": [tmp_path / "data"]}
    members = {
        f"{n:02}.{suffix}": content
        for n, row in enumerate(rows)
        for suffix, content in (("jpg", row["image"]), ("txt", row["caption"][0].encode()))
    }
    if request.param == "arrow":
        source["files"] = [write_shard(tmp_path / f"{n}", rows[n::3], chunk=5) for n in range(3)]
    elif request.param == "parquet":
        require_parquet().write_table(pa.Table.from_pylist(rows), tmp_path / "data")
    elif request.param == "webdataset":
        with tarfile.open(tmp_path / "data", "w") as tar:
            for name, content in members.items():
                (member := tarfile.TarInfo(name)).size = len(content)
                tar.addfile(member, io.BytesIO(content))
    else:
        source = {"format": "folder", "images": tmp_path}
        for name, content in members.items():
            (tmp_path / name).write_bytes(content)
    mapper = {"recipe": "random_resized_crop", "size": 16, "normalize": True}
    catalog.register("mine", source=source, role="train", mapper=mapper)
    return "mine"


def calls_for_one_batch(name, **options):
    """How often one batch calls each of RELEASING."""
    batches = iter(catalog.build_loader(name, workers=0, infinite=True, **options))
    for _ in range(COUNT // options["batch_size"] + 1):  # Into the second epoch: all is mapped.
        next(batches)
    calls = Counter()

    def count(frame, event, function):
        if event == "c_call":
            owner = function.__module__ or type(function.__self__).__module__
            calls[function.__name__ if "_kernel" in owner else owner.split(".")[0]] += 1

    sys.setprofile(count)
    try:
        next(batches)
    finally:
        sys.setprofile(None)
    return {name: calls[name] for name in RELEASING}


@pytest.mark.parametrize("collate", [True, False])
def test_a_larger_batch_makes_no_more_calls_that_release_the_gil(kernel, stored, collate):
    small, large = (calls_for_one_batch(stored, batch_size=n, collate=collate) for n in (8, 48))

    assert small == large
    assert large["page_in"] + large["read_files"] == large["render"] == 1


def test_every_storage_gives_the_same_batches_without_the_kernel(kernel, stored, without_kernel):
    def batches():
        return list(catalog.build_loader(stored, batch_size=40))

    assert_same(batches(), without_kernel(batches))


@pytest.mark.parametrize("budget", [100, 3000])
def test_files_are_read_in_groups_within_a_budget(stored, monkeypatch, budget):
    expected = list(catalog.build_loader(stored, batch_size=40))
    monkeypatch.setattr(image_groups, "GROUP_BYTES", budget)

    assert_same(list(catalog.build_loader(stored, batch_size=40)), expected)


@pytest.mark.parametrize("name", ["a\0.jpg", "absent.jpg", "empty.jpg", "folder.jpg", "x" * 5000])
def test_an_odd_path_costs_only_its_own_record(tmp_path, name):
    files = [f"{n}.jpg" for n in range(9)]
    for number, file in enumerate(files):
        (tmp_path / file).write_bytes(encoded(photo(number, (20 + number, 20))))
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "folder.jpg").mkdir()
    table = pa.table({"image": [name, *files], "caption": ["a"] * 10})
    source = {"format": "arrow", "files": [write_shard(tmp_path / "a", table)], "images": tmp_path}
    catalog.register("mine", source=source, role="train")

    [batch] = loader = catalog.build_loader("mine", batch_size=10, shuffle=False, max_bad=1)

    assert (loader.bad_records, batch["width"].tolist()[1:]) == (1, [*range(20, 29)])


def test_a_null_costs_only_its_own_record_whatever_was_read_before(arrow_dataset):
    pixels = pixel_array(np.zeros((9, 3, 4, 4), np.uint8))
    sound = {"image": pixels, "caption": ["a"] * 9, "height": [480] * 9, "width": [640] * 9}
    holed = sound | {"image": pixels.take([None, *range(8)]), "height": [480, None, *[480] * 7]}
    name = arrow_dataset(pa.table(sound), pa.table(holed), role="train", mapper={"size": 2})
    loader = catalog.build_loader(name, batch_size=9, shuffle=False, max_bad=1)

    for _ in range(2):
        first, second = (batch["height"].tolist() for batch in loader)
        assert (first, second[1:], loader.bad_records) == ([480] * 9, [4, *[480] * 7], 1)


def test_a_very_wide_image_takes_no_more_memory_than_its_pixels(arrow_dataset):
    wide = encoded(Image.new("RGB", (2_000_000, 1), "red"), "PNG")
    name = arrow_dataset([{"image": wide, "caption": "a"}], mapper={"size": 2, "normalize": True})

    def load():
        [batch] = catalog.build_loader(name, batch_size=1, workers=0)
        return batch["image"][0, :, 0, 0].sign().tolist(), resource.getrusage(0).ru_maxrss

    _, before = capped(lambda: (None, resource.getrusage(0).ru_maxrss))
    signs, after = capped(load)
    assert signs == [1, -1, -1]
    assert after - before < 150_000  # KiB. Two strips of its width would take 375,000.


def test_a_hung_file_is_named_and_a_stopped_call_reads_no_further(kernel, tmp_path):
    paths = [tmp_path / name for name in ("a.jpg", "hangs.jpg", "never.jpg")]
    paths[0].write_bytes(encoded(photo(0)))
    for path in paths[1:]:
        os.mkfifo(path)  # Opening it waits for a writer.
    table = pa.table({"image": [*map(str, paths)], "caption": ["a"] * 3})
    catalog.register(
        "mine", source={"format": "arrow", "files": [write_shard(tmp_path / "a", table)]}
    )
    watch, ends = CancelToken(CancelEvent()), []

    def load():
        watch.attach()
        with pytest.raises(Cancelled):
            list(catalog.build_loader("mine", batch_size=3, workers=0))
        ends.append(True)

    (thread := threading.Thread(target=load, daemon=True)).start()
    wait_until(lambda: "hangs.jpg" in watch.latest())
    watch.stop.set()
    os.close(os.open(paths[1], os.O_RDWR))
    thread.join(60)
    assert ends


SAYS = """
import catalog, catalog.cli
for _ in range(2):
    list(catalog.build_loader("demo_val", batch_size=100, size=8))
catalog.cli.app(["bench", "demo_val", "--seconds", "0.01", "--batch-size", "2", "--size", "8"])
"""


@pytest.mark.slow
def test_the_loader_says_once_that_there_is_no_kernel_and_so_does_bench():
    result = run_code(SAYS, CATALOG_KERNEL=0)

    assert result.stderr.count("the native kernel is switched off. Unset CATALOG_KERNEL") == 1
    assert "Native kernel  is switched off" in result.stdout


def test_a_kernel_of_another_version_is_not_used(kernel, monkeypatch):
    monkeypatch.setattr(kernel, "INTERFACE", 0)
    module, absence = native._load()
    assert module is None
    assert "another version" in absence
