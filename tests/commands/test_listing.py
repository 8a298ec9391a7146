import json

import pytest

import catalog
from catalog.records.catalogs import HAS_DETECTRON2
from tests.support.cli import invoke
from tests.support.data import CHECKOUT, photo_rows, write_shard
from tests.support.processes import run, run_code


@pytest.fixture
def shards(tmp_path, monkeypatch):
    monkeypatch.setenv("DATASET2", str(tmp_path))
    folder = tmp_path / "pretrain_arrows_code224"
    write_shard(folder / "code224_vg.arrow", photo_rows(3, captions=2))
    write_shard(folder / "code224_sbu_0.arrow", photo_rows(1))
    (folder / "coco_caption_karpathy_test.arrow").touch()
    return folder


def test_json_gives_status_path_and_count(shards):
    rows = {row["name"]: row for row in json.loads(invoke("list", "VLP_*", "--json", "--count"))}
    expected = {"status": "ready", "count": 6, "evaluator": "retrieval", "role": "train"}
    assert rows["vlp_vg"].items() >= expected.items()
    expected = {"status": "partial", "path": str(shards / "code224_sbu_1.arrow"), "missing": 8}
    assert rows["vlp_sbu"].items() >= expected.items()
    assert (rows["vlp_cc3m"]["status"], rows["vlp_cc3m"]["count"]) == ("missing", None)
    assert rows["vlp_val"]["status"] == "error"
    assert "empty" in rows["vlp_val"]["error"]
    assert "demo_val" not in rows


def test_the_script_prints_the_same_table(shards):
    table = run(CHECKOUT / "tools/list_datasets.py", "sbu").stdout
    assert table == invoke("list", "sbu")
    path = str(shards / "code224_sbu_1.arrow")
    assert table.splitlines()[1].split() == [
        "vlp_sbu",
        "retrieval",
        "train",
        "partial",
        "1/9",
        path,
    ]


def test_a_pattern_without_a_match_suggests_a_name():
    with pytest.raises(SystemExit, match='mean "vlp_train"'):
        invoke("list", "vlp_trian")


def test_a_path_cannot_steer_the_terminal():
    catalog.register("mine", source={"format": "arrow", "files": ["\x1b]0;[red]x\x07"]})
    assert "\\x1b]0;[red]x\\x07" in invoke("list", "mine")


@pytest.mark.slow
@pytest.mark.skipif(HAS_DETECTRON2, reason="detectron2 itself imports torch")
def test_listing_loads_no_heavy_library():
    code = """
        import atexit, sys
        from catalog.cli import main
        atexit.register(lambda: print({"torch", "pyarrow", "numpy"} & set(sys.modules)))
        main(["list"])
    """
    assert run_code(code).stdout.endswith("set()\n")
