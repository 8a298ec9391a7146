import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import catalog
from catalog.storage.remote import sync
from tests.storage.remote.servers import register
from tests.support.data import encoded, photo, write_coco


def files(name="mine"):
    return [record["file_name"].split("/photos/")[1] for record in catalog.get(name)]


def test_batches_and_fingerprint_are_those_of_the_local_files(bucket, tmp_path):
    images = {f"{n} é+.jpg": encoded(photo(n)) for n in range(3)}
    catalog.register("local", source=write_coco(tmp_path / "coco", images))
    bucket.upload(tmp_path / "coco")
    bucket.put("unrelated.bin", b"x")
    register(format="coco", files="captions.json", images="photos")

    [ours], [local] = (catalog.build_loader(n, batch_size=3, workers=0) for n in ("mine", "local"))
    assert torch.equal(ours["image"], local["image"])
    assert torch.equal(ours["image_key"], local["image_key"])
    assert catalog.get("mine").fingerprint() == catalog.get("local").fingerprint()
    assert list(bucket.downloads().values()) == [1] * 4


@pytest.mark.parametrize("pattern", ["p/*.arrow", "*/?.arrow", "p/**/[0-9].arrow"])
def test_a_glob_follows_the_bucket(bucket, shard, pattern):
    for name, first in {"p/1.arrow": 1, "p/0.arrow": 0, "p/0.txt": 9}.items():
        bucket.put(name, shard(1, first))
    register(files=pattern)
    assert [record["image_id"] for record in catalog.get("mine")] == [0, 1]
    bucket.delete("p/0.arrow")
    bucket.put("p/2.arrow", shard(1, 2))
    assert [record["image_id"] for record in catalog.get("mine")] == [1, 2]
    assert bucket.downloads() == {"p/0.arrow": 1, "p/1.arrow": 1, "p/2.arrow": 1}


def test_a_folder_that_cannot_be_listed_is_not_left_out_of_a_glob(bucket, s3, shard):
    for name in ("open/0.arrow", "shut/1.arrow"):
        bucket.put(name, shard(1))
    s3[2].append(lambda method, key, query: "prefix=data/shut/" in query and "deny")
    register(files="*/*.arrow")
    with pytest.raises(catalog.DataError, match=r"mine: cannot fetch .*Denied.*credentials"):
        catalog.get("mine")


def test_a_folder_follows_the_bucket(bucket):
    for name in ("ant/", "cat/1.jpg", "dog/deep/2.jpg"):
        bucket.put(f"photos/{name}", b"" if name == "ant/" else b"old")
    bucket.put("photos2/cow/3.jpg", b"old")
    register(format="folder", images="photos")
    assert files() == ["cat/1.jpg", "dog/deep/2.jpg"]
    assert catalog.metadata("mine").thing_classes == ["ant", "cat", "dog"]

    bucket.delete("photos/dog/deep/2.jpg")
    bucket.put("photos/cat/1.jpg", b"new")
    bucket.put("photos/elk/4.jpg", b"new")
    assert files() == ["cat/1.jpg", "elk/4.jpg"]
    assert catalog.metadata("mine").thing_classes == ["ant", "cat", "elk"]
    assert Path(catalog.get("mine")[0]["file_name"]).read_bytes() == b"new"


def test_a_large_folder_is_listed_once_a_run_unless_its_table_changes(bucket, monkeypatch, command):
    monkeypatch.setattr(sync, "MANY_FILES", 1)
    bucket.put("photos/1.jpg", b"1")
    bucket.put("a.csv", b"image,caption\n1.jpg,one\n")
    register(format="csv", files="a.csv", images="photos", options={"separator": ","})
    files()
    bucket.requests.clear()
    files()
    assert bucket.requests == {("HEAD", "a.csv"): 1}

    bucket.put("photos/2.jpg", b"2")
    bucket.put("a.csv", b"image,caption\n2.jpg,two\n")
    assert Path(catalog.get("mine")[0]["file_name"]).read_bytes() == b"2"
    bucket.put("photos/2.jpg", b"3")
    assert "fetched 1 file" in command("pull", "mine")
    bucket.put("photos/2.jpg", b"4")
    monkeypatch.setattr(sync, "_RUN_BEGAN", time.time_ns())
    assert Path(catalog.get("mine")[0]["file_name"]).read_bytes() == b"4"


def test_callers_who_wait_share_one_check(bucket, s3, shard, monkeypatch):
    bucket.put("a.arrow", shard(1))
    register(files="a.arrow")
    everyone, lease = threading.Barrier(6, timeout=20), sync.lease
    monkeypatch.setattr(sync, "lease", lambda path: (lease(path), everyone.wait()))
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda _: len(catalog.get("mine")), range(6))) == [1] * 6
    assert (bucket.requests["HEAD", "a.arrow"], bucket.requests["GET", "a.arrow"]) == (1, 1)


def test_a_file_replaced_during_its_transfer_is_fetched_again(bucket, s3, command):
    def replace(*request):
        if request[:2] == ("GET", "gt.json"):
            s3[2].clear()
            bucket.put("gt.json", b"b" * 2_000_000)

    bucket.put("gt.json", b"a" * 2_000_000)
    s3[2].append(replace)
    register(files="a.arrow", entry={"metadata": {"gt_json": "gt.json"}})
    assert Path(catalog.metadata("mine").gt_json).read_bytes() == b"b" * 2_000_000
    assert bucket.downloads() == {"gt.json": 2}


def test_pull_fetches_all_that_offline_work_needs(bucket, tmp_path, monkeypatch, command):
    batch = {"data": np.zeros((2, 3072), np.uint8), "labels": [1, 0]}
    np.save(tmp_path / "v.npy", np.ones((3, 2), np.float32))
    content = {
        "cifar/batch": pickle.dumps(batch),
        "cifar/batches.meta": pickle.dumps({"label_names": ["cat", "dog"]}),
        "picked.txt": b"1",
        "gt.json": b"{}",
        "photos/n1/1.jpg": b"1",
        "classes.txt": b"n1\tant",
        "clips.json": b'[{"video_id": "v", "caption": "a clip"}]',
        "features/v.npy": (tmp_path / "v.npy").read_bytes(),
    }
    for name, body in (content | {"huge/1.bin": b"1"}).items():
        bucket.put(name, body)
    facts = {"gt_json": "gt.json", "dirname": {"root": "data", "path": "huge"}}
    register("whole", "cifar", {"metadata": facts}, files="cifar/batch")
    catalog.register("part", subset={"of": "whole", "root": "data", "indices": "picked.txt"})
    register("ants", "folder", images="photos", classes="classes.txt")
    register("clips", "json", files="clips.json", features="features")

    assert "demo_val: has no remote root" in command("pull", "part", "ants", "clips", "demo_val")
    assert bucket.downloads() == dict.fromkeys(content, 1)
    bucket.requests.clear()
    monkeypatch.setenv("CATALOG_OFFLINE", "1")
    assert [record["class_name"] for record in catalog.get("part")] == ["cat"]
    assert catalog.get("ants")[0]["class_name"] == "ant"
    assert np.load(catalog.get("clips")[0]["feature_file"]).shape == (3, 2)
    assert Path(catalog.metadata("part").gt_json).read_bytes() == b"{}"
    with pytest.raises(catalog.ConfigError, match="CATALOG_OFFLINE"):
        command("pull", "part")
    assert not bucket.requests


def test_the_whole_root_may_be_the_image_folder(bucket):
    bucket.put("a.csv", b"image,caption\nphotos/1.jpg,one\n")
    bucket.put("photos/1.jpg", b"1")
    register(format="csv", files="a.csv", images=".", options={"separator": ","})
    assert Path(catalog.get("mine")[0]["file_name"]).read_bytes() == b"1"
    assert bucket.downloads() == {"a.csv": 1, "photos/1.jpg": 1}


@pytest.mark.parametrize("name", ["../../../../../out.jpg", "cat//1.jpg"])
def test_a_key_that_is_no_plain_path_is_refused(bucket, tmp_path, name):
    bucket.put(f"photos/{name}", b"1")
    register(format="folder", images="photos")
    with pytest.raises(catalog.DataError, match=r"mine: .*cannot be a path inside the cache"):
        files()
    assert not list(tmp_path.rglob("*.jpg"))


def test_an_absent_shard_is_named_before_any_transfer(bucket, shard):
    bucket.put("0.arrow", shard(1))
    register(files="{0,1}.arrow", entry={"obtain": "Ask Ada."})
    with pytest.raises(catalog.MissingDataError, match=rf"(?s){bucket.url}/1.arrow\n.*Ask Ada"):
        catalog.get("mine")
    assert not bucket.downloads()


def test_sixteen_files_are_in_transfer_at_the_same_time(bucket, s3, command):
    for number in range(16):
        bucket.put(f"{number}.arrow", b"1")
    everyone = threading.Barrier(16, timeout=20)
    s3[2].append(lambda method, key, query: method == "GET" and key and everyone.wait())
    assert "fetched 16 file" in command("pull", register(files="*.arrow"))


def test_a_body_that_breaks_is_not_completed_from_another_version(bucket, s3, command, cache_dir):
    def replace(*request):
        if request[:2] == ("GET", "a.arrow"):
            s3[2].clear()
            bucket.put("a.arrow", b"b" * 1000)
            return b"a" * 1000
        return None

    bucket.put("a.arrow", b"a" * 1000)
    s3[2].append(replace)
    command("pull", register(files="a.arrow"))
    assert next(cache_dir.rglob("a.arrow")).read_bytes() == b"b" * 1000
