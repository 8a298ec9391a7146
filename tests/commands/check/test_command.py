import json

import pytest

import catalog
from catalog.commands.check import command
from tests.support.cli import invoke
from tests.support.data import encoded, photo, photo_rows, write_coco, write_shard
from tests.support.processes import torchrun

DATASETS = """
datasets:
  train: {source: {format: arrow, files: train.arrow}, role: train, expect: 3}
  val: {source: {format: arrow, files: val.arrow}}
  gone: {source: {format: arrow, files: gone.arrow}}
"""
SOUND = [n for n in range(40) if n // 2 not in (1, 2, 4, 7, 11) and n != 19]


@pytest.fixture
def flawed(write_yaml, tmp_path, monkeypatch):
    rows = photo_rows(20, captions=2)
    write_shard(tmp_path / "val.arrow", rows[11:12])
    for row in (1, 2, 4, 7):
        rows[row]["image"] = rows[row]["image"][:300]
    rows[9]["caption"][1], rows[10]["caption"][0], rows[13]["image_id"] = "", "a " * 99, 0
    write_shard(tmp_path / "train.arrow", rows)
    monkeypatch.chdir(tmp_path)
    catalog.load_yaml(path := write_yaml(DATASETS))
    return path


def test_the_kept_indexes_make_a_sound_subset_that_loads(check, flawed, monkeypatch):
    monkeypatch.setattr(command, "_WRITTEN_AT_ONCE", 7)
    check("train", "--keep", "new/keep.txt")
    catalog.register("clean", subset={"of": "train", "indices": "new/keep.txt"})

    whole = catalog.get("train")
    assert catalog.get("clean") == [whole[n] for n in sorted([*SOUND, 22, 23])]
    assert len(list(catalog.build_loader("clean", batch_size=1, size=8, workers=0))) == 31


def test_with_several_names_each_has_a_list_and_training_loses_the_overlap(check, flawed):
    check("train", "val", "--keep", "keep.json")
    catalog.register("clean", subset={"of": "train", "indices": "keep.json", "key": "train"})

    assert json.loads(flawed.with_name("keep.json").read_text()) == {"train": SOUND, "val": [0]}
    assert len(catalog.get("clean")) == len(SOUND)


def test_a_dataset_that_cannot_be_opened_spares_the_others_and_the_kept_file(check, flawed):
    (kept := flawed.with_name("keep.json")).write_text("earlier")

    gone, val = check("gone", "val", "--keep", kept)

    assert "gone.arrow" in gone["findings"]["cannot_open"]["message"]
    assert (val["sound"], kept.read_text()) == (1, "earlier")


def test_a_sample_follows_its_seed_and_reports_true_indexes(check, arrow_dataset):
    name = arrow_dataset([{"image": b"broken", "caption": "a"}] * 500)

    first, again, other = (check(name, "--sample", 5, "--seed", seed) for seed in (1, 1, 2))

    assert (first["records"], first["checked"]) == (500, 5)
    assert first == again != other
    assert max(first["flagged"]["damaged"][1]) >= 5


@pytest.mark.slow
def test_the_report_is_the_same_on_two_ranks(flawed, capsys):
    arguments = ["check", "train", "gone", "val", "--json", "--examples", 3]
    with pytest.raises(SystemExit):
        catalog.cli.main([*map(str, arguments), "--workers", "0"])
    alone = capsys.readouterr().out

    result = torchrun(2, "-m", "catalog.cli", *arguments, CATALOG_PATH=flawed, check=False)

    assert len(json.loads(alone)["datasets"][0]["findings"]) == 6
    assert (result.stdout, result.returncode) == (alone, 1)


def test_the_text_report_names_files_without_letting_them_steer_the_terminal(tmp_path, capsys):
    images = {"a.jpg": encoded(photo(0)), "b\x1b[2J.jpg": None}
    catalog.register("mine", source=write_coco(tmp_path, images, captions=2), role="train")

    with pytest.raises(SystemExit):
        catalog.cli.main(["check", "mine"])

    assert capsys.readouterr().out.splitlines()[:4] == [
        "mine (train): 1 fault, 2 sound of 4 records",
        "  fault    2 records whose file is missing (1 distinct)",
        f"             record 2 ({tmp_path}/photos/b\\x1b[2J.jpg): there is no such file",
        "  images   1; width 48; height 36",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "vall"], 'Did you mean "val"'),
        (["val", "--sample", 1, "--keep", "keep.txt"], "Leave out --sample"),
        (["val", "--keep", "val.arrow"], "val reads val.arrow"),
        (["val", "--keep", "val.arrow/keep.txt"], "cannot write"),
        (["val", "--mapper", "{max_lenght: 3}"], 'Did you mean "max_length"'),
        (["val", "--mapper", "{size"], "--mapper, line"),
    ],
)
def test_mistakes_are_explained(flawed, arguments, message):
    with pytest.raises(SystemExit, match=message):
        invoke("check", *arguments)
