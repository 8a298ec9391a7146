"""What all commands share: flags, output files, and failures without a traceback."""

import os

import pytest

from tests.support.cli import invoke
from tests.support.data import photo_rows, write_shard
from tests.support.processes import run_catalog, run_code


@pytest.mark.slow
def test_a_full_disk_is_explained_and_leaves_earlier_outputs_whole(tmp_path, write_yaml):
    write_shard(tmp_path / "a.arrow", photo_rows(4))
    entries = write_yaml("datasets: {mine: {source: {format: arrow, files: [a.arrow]}}}")
    (folder := tmp_path / "out").mkdir()
    earlier = dict.fromkeys(["keep.txt", "page.html", "sheet.png", "demo.png"], "earlier")
    for name, text in earlier.items():
        (folder / name).write_text(text)
    code = """
        import resource, sys, catalog.cli
        import catalog.commands.check.report, catalog.commands.show.sampling

        def attempt(*arguments):
            try:
                catalog.cli.main(arguments)
            except SystemExit as end:
                print(end.code, file=sys.stderr)

        resource.setrlimit(resource.RLIMIT_FSIZE, (3, 3))
        attempt("check", "mine", "--keep", "keep.txt")
        attempt("show", "mine", "-o", "page.html")
        attempt("show", "mine", "-o", "sheet.png")
        attempt("demo", "mine", "-o", "demo.png")
        sys.stdout = open("../list.txt", "w")
        attempt("info", "mine")
    """
    errors = run_code(code, cwd=folder, CATALOG_PATH=entries, PYTHONDONTWRITEBYTECODE=1).stderr
    remedy = "File too large. Choose a file in a writable folder with free space."
    assert [line for line in errors.splitlines() if "native kernel" not in line][-5:] == [
        *(f"cannot write {name}: {remedy}" for name in earlier),
        "cannot write the result: File too large. Make room for it.",
    ]
    assert {path.name: path.read_text() for path in folder.iterdir()} == earlier


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["show", "mine", "--mapper", "{name: x}"], "cannot set `name`"),
        (["show", "mine", "--mapper", "{size: 2020-13-45}"], "size must be a whole number"),
        (["show", "mine", "--mapper", "{size: !!float x}"], "--mapper: a value does not fit"),
        (["show", "mine", "--mapper", "[1]"], "Give a name, or options"),
        (["show", "mine", "-o", "pipe.html"], "no plain file"),
        (["show", "mine", "-o", "a" * 300 + ".html"], "cannot write"),
        (["pack", "mine", "loop/out"], "cannot write"),
        (["pack", "mine", "out", "--name", "a" * 300], "cannot write"),
        (["bench", "mine", "--seconds", "nan"], "positive number"),
        (["demo", "demo_classes_val"], "no captioned images"),
        (["demo", "mine", "-o", "picture"], r"End it in \.png"),
    ],
)
def test_a_wrong_argument_is_explained(captions, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("pipe.html")
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(SystemExit, match=message):
        invoke(*arguments)


def test_a_world_size_without_a_launcher_is_explained(captions, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.delenv("RANK", raising=False)
    with pytest.raises(SystemExit, match="unset WORLD_SIZE"):
        invoke("check", captions)


def test_flags_win_over_the_mapper_text(captions, tmp_path):
    invoke("show", captions, "--mapper", "{size: 12}", "--size", 20, "-o", tmp_path / "a.html")
    assert "[1, 3, 20, 20]" in (tmp_path / "a.html").read_text()


def test_a_broken_yaml_file_gives_only_its_message(write_yaml):
    path = write_yaml("datasets: [")
    result = run_catalog("list", CATALOG_PATH=path, check=False)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith(f"{path}, line")
    assert "Traceback" not in result.stderr
