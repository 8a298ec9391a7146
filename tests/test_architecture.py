"""docs/architecture.md is the newcomer's map, so every place that it names must exist."""

import re

from tests.support.data import CHECKOUT

PAGE = (CHECKOUT / "docs/architecture.md").read_text()
PACKAGE = CHECKOUT / "catalog"


def test_every_file_exists_and_every_package_is_listed():
    files = re.findall(r"\b(?:\w+/)*\w+\.py\b", PAGE)
    assert [f for f in files if not ((PACKAGE / f).exists() or (CHECKOUT / f).exists())] == []
    packages = [init.parent.name for init in PACKAGE.glob("*/__init__.py")]
    assert [name for name in packages if f"`{name}/`" not in PAGE] == []


def test_each_name_is_defined_in_the_file_beside_it():
    pairs = re.findall(r"`(\w+)` (?:in |\()`([\w/]+\.py)`", PAGE)
    assert len(pairs) > 10
    for name, file in pairs:
        assert re.search(rf"^(class |def )?{name}\b", (PACKAGE / file).read_text(), re.M), name
