"""Runs each page's Python and YAML examples, top to bottom, and follows its links."""

import re

import nltk
import pytest

import catalog
from catalog.records.catalogs import HAS_DETECTRON2
from tests.support.data import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```(python|yaml)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p)], ids=lambda page: page.name)
def test_the_examples_run(page, real_data, tmp_path, monkeypatch):
    if page.stem == "detectron2" and not HAS_DETECTRON2:
        pytest.skip("needs detectron2")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(nltk.data, "path", [str(real_data / "nltk_data")])
    namespace = {"__name__": "__main__"}
    for number, (language, text) in enumerate(examples(page)):
        if language == "python":
            exec(compile(text, f"{page.name}, example {number + 1}", "exec"), namespace)
        else:
            (tmp_path / f"{number}.yaml").write_text(text)
            assert catalog.load_yaml(f"{number}.yaml")


def test_every_link_leads_to_a_file_and_the_readme_lists_every_page():
    links = {page: re.findall(r"\]\((?!http)([^)#]+)", page.read_text()) for page in PAGES}
    assert [(p.name, to) for p in PAGES for to in links[p] if not (p.parent / to).exists()] == []
    assert {CHECKOUT / to for to in links[PAGES[0]]} >= set(PAGES[1:])
