import base64
import json
import shutil
import subprocess
import sys
import threading
import traceback
from pathlib import Path

import pytest

import catalog
from tests.storage.remote.servers import register
from tests.support.cli import invoke
from tests.support.data import write_shard
from tests.support.processes import environment, run_code


def ids(name="mine"):
    return [record["image_id"] for record in catalog.get(name)]


def copies(cache_dir):
    return sorted(path.name for path in cache_dir.glob("downloads/*/[fd]*/*"))


def listed(name="mine"):
    [row] = json.loads(invoke("list", name, "--json"))
    return row


@pytest.fixture
def one(web, shard):
    web.files["a.arrow"] = shard(2)
    register(files="a.arrow")


def test_files_are_fetched_on_first_use_and_only_once(web, shard):
    web.files |= {"é #0%.arrow": shard(2), "é #1%.arrow": shard(1, first=2)}
    register(files="é #{0..1}%.arrow")
    assert ids() == ids() == [0, 1, 2]
    assert [web.requests["GET", name] for name in web.files] == [1, 1]


def test_a_changed_file_of_the_same_size_is_fetched_again(web, one):
    before = catalog.get("mine")
    web.files["a.arrow"] = web.files["a.arrow"].replace(b"picture", b"drawing")
    assert catalog.get("mine")[0]["captions"] == ["drawing 0 caption 0"]
    assert before[0]["captions"] == ["picture 0 caption 0"]


def test_a_file_without_a_version_is_never_taken_for_current(web, one):
    web.has_versions = False
    ids()
    web.files["a.arrow"] = web.files["a.arrow"].replace(b"picture", b"drawing")
    assert catalog.get("mine")[0]["captions"] == ["drawing 0 caption 0"]


def test_a_removed_file_is_missing_although_the_cache_has_it(web, one):
    ids()
    del web.files["a.arrow"]
    with pytest.raises(catalog.MissingDataError, match=rf"(?s)mine: .*{web.url}/a.arrow.*DATASET"):
        ids()
    assert listed()["status"] == "remote"


def test_a_copy_that_somebody_deleted_or_cut_is_replaced(one, cache_dir):
    ids()
    [copy] = cache_dir.rglob("a.arrow")
    copy.unlink()
    assert listed()["status"] == "remote"
    assert ids() == [0, 1]
    copy.write_bytes(b"ARROW1")
    assert ids() == [0, 1]


def test_a_transfer_that_breaks_midway_is_repeated(web, one):
    web.faults["a.arrow"] = ["break", "break"]
    assert ids() == [0, 1]
    assert web.requests["GET", "a.arrow"] == 3


def test_a_failed_run_leaves_only_whole_files_and_the_next_goes_on(web, shard, cache_dir, command):
    web.files |= {"0.arrow": shard(1), "1.arrow": shard(1, first=1)}
    web.faults["1.arrow"] = ["break"] * 4
    register(files="{0,1}.arrow")
    with pytest.raises(catalog.DataError, match=r"mine: cannot fetch http.*/1.arrow.*try again"):
        command("pull", "mine", "--workers", "1")
    assert copies(cache_dir) == ["0.arrow"]
    assert "download (incomplete)" in command("cache")
    assert "fetched 1 file" in command("pull", "mine")
    assert command("pull", "mine") == "mine: up to date\n"
    assert ids() == [0, 1]


def test_a_wrong_size_is_refused(web, one, cache_dir):
    web.claimed_sizes["a.arrow"] = 99_999
    with pytest.raises(catalog.DataError, match="bytes arrived, but the server lists 99,999"):
        ids()
    assert copies(cache_dir) == []


def test_too_little_space_stops_before_any_transfer(web, one, tmp_path):
    web.claimed_sizes["a.arrow"] = 2 * shutil.disk_usage(tmp_path).total
    with pytest.raises(catalog.DataError, match=r"mine: .*a.arrow.* free. Set CATALOG_CACHE"):
        ids()
    assert not web.requests["GET", "a.arrow"]


def test_files_are_in_transfer_at_the_same_time(web, shard):
    web.files |= {f"{n}.arrow": shard(1, first=n) for n in range(3)}
    web.before_body = threading.Barrier(3, timeout=20).wait
    register(files="{0..2}.arrow")
    assert ids() == [0, 1, 2]


@pytest.mark.slow
def test_processes_that_ask_at_once_fetch_once(web, shard):
    web.files |= {f"{n}.arrow": shard(2) for n in range(3)}
    code = """if True:
        import aiohttp, catalog, catalog.records.opening, filelock, fsspec
        catalog.register("mine", source=dict(format="arrow", root="data", files="{0..2}.arrow"))
        print("ready", flush=True)
        input()
        print(len(catalog.get("mine")))
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    ranks = [
        subprocess.Popen([sys.executable, "-c", code], env=environment(), **pipes) for _ in "abc"
    ]
    assert [rank.stdout.readline() for rank in ranks] == ["ready\n"] * 3
    for rank in ranks:
        rank.stdin.write("\n")
    assert [rank.communicate(timeout=60)[0] for rank in ranks] == ["6\n"] * 3
    assert [web.requests["GET", name] for name in web.files] == [1, 1, 1]


def test_an_outage_is_an_error_unless_offline_is_chosen(web, one, monkeypatch):
    ids()
    web.status = 503
    with pytest.raises(catalog.DataError, match=r"mine: .*503.*CATALOG_OFFLINE=1"):
        ids()
    web.requests.clear()
    monkeypatch.setenv("CATALOG_OFFLINE", "1")
    assert ids() == [0, 1]
    register("other", files="b.arrow")
    with pytest.raises(catalog.MissingDataError, match=r"b.arrow.*catalog pull other"):
        ids("other")
    assert not web.requests


def test_a_copy_known_to_be_stale_is_not_served_offline(web, one, shard, monkeypatch):
    ids()
    web.files["a.arrow"], web.faults["a.arrow"] = shard(3), ["break"] * 4
    with pytest.raises(catalog.DataError):
        ids()
    monkeypatch.setenv("CATALOG_OFFLINE", "1")
    with pytest.raises(catalog.MissingDataError, match="no whole copy"):
        ids()


def test_credentials_reach_the_server_and_nothing_else(web, one, monkeypatch, cache_dir, command):
    signed = web.url.replace("://", "://me:secret@") + "?sig=secret"
    monkeypatch.setenv("DATASET", signed + "1")
    web.query = "sig=secret2"
    with pytest.raises(catalog.DataError, match=r"403.*credentials") as refusal:
        ids()
    shown = [invoke("list", "mine"), *traceback.format_exception(refusal.value, limit=0)]
    monkeypatch.setenv("DATASET", signed + "2")
    assert ids() == [0, 1]
    shown += [command("cache", "--json"), *map(str, cache_dir.rglob("*"))]
    shown += [path.read_text() for path in cache_dir.rglob("*.json")]
    assert "secret" not in "".join(shown)
    assert web.logins == {f"Basic {base64.b64encode(b'me:secret').decode()}"}

    web.query = "sig=secret3"
    monkeypatch.setenv("DATASET", signed + "3")
    assert command("pull", "mine") == "mine: up to date\n"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"files": "*.arrow"}, "HTTP cannot"),
        ({"format": "folder", "images": "photos"}, "HTTP cannot"),
        ({"files": "a/../../b.arrow"}, "outside the root"),
        ({"format": "csv", "files": "a.csv"}, "`images` must name the folder"),
    ],
)
def test_what_cannot_be_fetched_is_explained_without_a_request(web, source, message):
    register(**source)
    with pytest.raises(catalog.ConfigError, match=f"mine.*{message}"):
        ids()
    assert message in listed()["error"]
    assert not web.requests


def test_a_remote_table_may_name_local_images(web, tmp_path):
    web.files["a.csv"] = b"image,caption\nx.jpg,a cat\n"
    register(format="csv", files="a.csv", images=tmp_path, options={"separator": ","})
    assert catalog.get("mine")[0]["file_name"] == f"{tmp_path}/x.jpg"


def test_metadata_fetches_its_file_on_access(web):
    web.files["gt.json"] = b"[1]"
    register(files="a.arrow", entry={"metadata": {"gt_json": "gt.json"}})
    assert Path(catalog.metadata("mine").gt_json).read_bytes() == b"[1]"


def test_metadata_that_was_never_fetched_is_missing_offline(web, monkeypatch):
    monkeypatch.setenv("CATALOG_OFFLINE", "1")
    register(files="a.arrow", entry={"metadata": {"gt_json": "gt.json"}})
    with pytest.raises(catalog.MissingDataError, match=r"mine: .*gt.json.*catalog pull mine"):
        catalog.metadata("mine").get("gt_json")


@pytest.mark.slow
def test_listing_and_mappers_ask_nothing(web, one):
    assert (listed()["status"], listed()["path"]) == ("remote", f"{web.url}/a.arrow")
    invoke("list", "mine", "--count")
    for name in ("mine", "cifar10_train", "imagenet_1k_val", "coco_captions_val2017"):
        catalog.build_mapper(name)
        catalog.metadata(name).as_dict()
    assert not web.requests
    ids()
    web.requests.clear()
    assert listed()["status"] == "ready"
    assert not web.requests


@pytest.mark.slow
def test_listing_loads_no_network_library(web):
    code = """
        import atexit, sys
        from catalog.cli import main
        atexit.register(lambda: print({"aiohttp", "fsspec", "s3fs"} & set(sys.modules)))
        main(["list"])
    """
    output = run_code(code).stdout
    assert " remote " in output
    assert output.endswith("set()\n")
    assert not web.requests


def test_info_fetches_nothing_and_pull_says_what_it_did(web, one):
    facts = json.loads(invoke("info", "mine", "--json"))
    assert (facts["source"]["root"], facts["files"][0]["path"]) == (web.url, f"{web.url}/a.arrow")
    assert "catalog pull mine" in facts["error"]
    assert not web.requests
    pulled = {"name": "mine", "remote": True, "files": 1, "bytes": len(web.files["a.arrow"])}
    assert json.loads(invoke("pull", "mine", "--json")) == [pulled]
    assert json.loads(invoke("info", "mine", "--json"))["records"] == 2


def test_a_table_of_image_paths_must_name_their_folder(web, tmp_path):
    rows = [{"image": "x.jpg", "caption": ["a cat"]}]
    web.files["a.arrow"] = write_shard(tmp_path / "a.arrow", rows).read_bytes()
    with pytest.raises(catalog.ConfigError, match=r"mine.*`images` must name the folder"):
        ids(register(files="a.arrow"))
