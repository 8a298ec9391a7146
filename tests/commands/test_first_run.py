import json

import pytest

import catalog
from tests.support.cli import invoke
from tests.support.data import encoded, photo


@pytest.mark.parametrize("table", ["captions.csv", "captions.jsonl"])
def test_a_new_user_gets_from_a_table_to_a_page_without_any_cache(tmp_path, monkeypatch, table):
    monkeypatch.setenv("CATALOG_CACHE", str(tmp_path / "not/yet/made"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.jpg").write_bytes(encoded(photo(0)))
    (tmp_path / "captions.csv").write_text("image;caption\na.jpg;a blur\n")
    (tmp_path / "captions.jsonl").write_text('{"image": "a.jpg", "caption": "a blur"}\n')
    (tmp_path / "mine.yaml").write_text(invoke("add", "mine", table))
    assert catalog.load_yaml("mine.yaml") == ["mine"]
    assert json.loads(invoke("check", "mine", "--json"))["ok"]
    invoke("show", "mine", "--mapped", "-o", "page.html")
    assert "a blur" in (tmp_path / "page.html").read_text()
