"""That the benchmark runs, and that its contestants do the same work. Nothing here is timed."""

import json

import pytest
import torch

from catalog.registry.catalogs import HAS_DETECTRON2
from tests.support.data import CHECKOUT
from tests.support.processes import run

pytestmark = pytest.mark.skipif(HAS_DETECTRON2, reason="one environment is enough")


def test_it_writes_a_table_and_json(tmp_path):
    small = "--images", 64, "--captions", 2000, "--rounds", 1, "--source", "demo_val"
    run(
        CHECKOUT / "tools/benchmark.py",
        "--jobs",
        "crop",
        "open",
        "--no-peers",
        *small,
        "--out",
        tmp_path,
    )
    jobs = json.loads((tmp_path / "results.json").read_text())["jobs"]
    rows = {row["contestant"]: row for row in jobs["crop"]}
    assert rows.keys() == {"catalog", "baseline", "decoding alone"}
    speeds = rows["catalog"]["images_per_second"], rows["baseline"]["images_per_second"]
    assert rows["catalog"]["ratio"] == pytest.approx(speeds[0] / speeds[1])
    assert "catalog, 2,000 captions" in (tmp_path / "results.md").read_text()


def test_soak_and_scale_report_each_size(tmp_path):
    small = "--captions", 200, "--samples", 1600
    run(CHECKOUT / "tools/benchmark.py", "--jobs", "soak", "scale", *small, "--out", tmp_path)

    jobs = json.loads((tmp_path / "results.json").read_text())["jobs"]
    rows = {row["contestant"]: row for row in jobs["soak"] + jobs["scale"]}
    for kind in ("thread", "process"):
        assert rows[f"{kind} workers, 1,600 samples"]["threads"] > 1
    assert {"indexing CSV, 20 rows", "indexing CSV, 200 rows"} < rows.keys()


def test_an_absent_peer_is_reported_as_such(tmp_path, monkeypatch):
    from benchmarks.contestant import Contestant
    from benchmarks.jobs import Setting
    from benchmarks.report import table

    (tmp_path / "webdataset.py").write_text("raise ModuleNotFoundError(name='webdataset')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    peer = Contestant("WebDataset", Setting("stretch", tmp_path, 1, "cpu", 8))
    row = {"contestant": "WebDataset"} | peer.ask("warm up")
    peer.close()
    assert "WebDataset (webdataset is not installed)" in table("stretch", [row])


def test_the_baseline_makes_our_pixels_and_tokens(tmp_path):
    from benchmarks import baseline, data, jobs, ours

    data.make_photos(tmp_path, "demo_val", 8)
    setting = jobs.Setting("stretch", tmp_path, 1, "cpu", 8)
    [theirs], [own] = baseline.baseline(setting), ours.ours(setting)
    for image, ids in zip(own["image"], own["tokens"]["input_ids"], strict=True):
        [slot] = torch.nonzero((theirs["input_ids"] == ids).all(dim=1))[0]
        assert (theirs["image"][slot].int() - image).abs().max() <= 1
