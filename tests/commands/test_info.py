import json

import catalog
from tests.support.cli import invoke
from tests.support.data import photo_rows
from tests.support.processes import run_code


def info(name):
    return json.loads(invoke("info", name, "--json"))


def test_files_counts_and_the_loader_s_fingerprint_are_given(captions, tmp_path):
    facts = info(captions)

    assert [(file["path"], file["bytes"]) for file in facts["files"]] == [
        (str(path), path.stat().st_size) for path in sorted(tmp_path.glob("*.arrow"))
    ]
    assert [facts[key] for key in ("records", "rows", "shards", "error")] == [27, 14, 2, None]
    state = catalog.build_loader(captions, batch_size=2).state_dict()
    assert facts["fingerprint"] in str(state)


def test_a_derived_entry_shows_what_it_inherits(captions):
    catalog.register("part", subset={"of": captions, "fraction": 0.5})
    catalog.register("mixed", mix={captions: 2, "part": 1})

    part, mixed = info("part"), info("mixed")

    assert part["subset"] == {"of": "mine", "fraction": 0.5, "seed": 0}
    assert (mixed["mix"], mixed["role"], mixed["shards"]) == ({"mine": 2, "part": 1}, "train", 2)
    assert mixed["mapper"] == {"type": "image_text", "recipe": "random_resized_crop", "size": 16}


def test_missing_data_still_shows_the_entry_and_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setenv("DATASET2", str(tmp_path))

    facts, text = info("vlp_train"), invoke("info", "vlp_train")

    assert (facts["source"]["root"], facts["records"]) == (str(tmp_path), None)
    assert "Set DATASET2" in facts["error"]
    assert text.count("(missing)") == 10
    assert f"and {len(facts['files']) - 10} more" in text


def test_any_setting_prints_as_harmless_text(arrow_dataset):
    name = arrow_dataset(photo_rows(1), description="a\x1b[2J", mapper={"transform": abs})

    text = invoke("info", name)

    assert "description  a\\x1b[2J\n" in text
    assert "transform: <built-in function abs>" in text


def test_the_commands_load_no_heavy_library_until_they_run():
    code = """
        import sys
        sys.modules["detectron2"] = None
        import catalog.cli
        print(sorted({"torch", "pyarrow", "numpy", "PIL"} & sys.modules.keys()))
    """
    assert run_code(code).stdout == "[]\n"
