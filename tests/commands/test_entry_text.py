import difflib

import pytest
import yaml

import catalog
from catalog.commands.entry_text import append_entry

KEYS = {"source": {"format": "csv", "files": ["/é: #1.csv"], "columns": {"caption": "no"}}}
OLD = "old: {concat: [demo_val]}"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# Only a comment",
        "---\n",
        "version: 1",
        "datasets:  # None yet.\nroots: {a: b}\n",
        "datasets: {}\n",
        f"datasets: {{{OLD}}}  # In one line.\n",
        f"# Ünïcödé 😀\ndatasets:\n    {OLD}  # Four spaces, no line end.",
        f"\ufeffdatasets:\r\n  {OLD}\r\n\r\n# The roots.\r\nroots:\r\n  a: b\r\n",
        f"# é\ndatasets:\n  {OLD}\n...\n",
        "datasets:\n  old:\n    concat: [demo_val]\n    description: |\n      Two\n      lines\n",
    ],
)
def test_the_file_gains_the_entry_and_loses_no_character(tmp_path, text):
    path = tmp_path / "mine.yaml"
    path.write_bytes(text.encode())
    append_entry(path, "2024", KEYS)
    new = path.read_bytes().decode()
    old = (yaml.safe_load(text) or {}).get("datasets") or {}
    assert yaml.safe_load(new)["datasets"] == old | {"2024": KEYS}
    changes = difflib.SequenceMatcher(None, text, new, autojunk=False).get_opcodes()
    assert {change for change, *_ in changes} <= {"equal", "insert"}
    assert "\r" not in text or new.count("\n") == new.count("\r\n")
    assert "# The roots." not in text or "# The roots.\r\nroots:" in new


@pytest.mark.parametrize(
    ("text", "cause"),
    [(f"datasets:\n  {OLD}".replace("old", "new"), "already has"), ("datasets: ~\n", "paste")],
)
def test_a_file_that_cannot_take_it_stays_as_it_is(write_yaml, text, cause):
    path = write_yaml(text)
    with pytest.raises(catalog.ConfigError, match=cause):
        append_entry(path, "new", KEYS)
    assert (path.read_text(), [*path.parent.iterdir()]) == (text, [path])


def test_a_link_stays_a_link_and_the_file_keeps_its_mode(write_yaml, tmp_path):
    path = write_yaml("version: 1\n")
    path.chmod(0o640)
    (tmp_path / "link.yaml").symlink_to(path)
    append_entry(tmp_path / "link.yaml", "new", KEYS)
    assert (catalog.load_yaml(path), path.stat().st_mode & 0o777) == (["new"], 0o640)
