import shutil
from importlib.metadata import distributions

import pytest

from catalog.registry.catalogs import HAS_DETECTRON2
from tests.support.data import CHECKOUT
from tests.support.processes import run


@pytest.mark.skipif(HAS_DETECTRON2, reason="one environment is enough")
def test_a_wheel_works_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(CHECKOUT / "catalog", source / "catalog")
    for name in ("pyproject.toml", "datasets.yaml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, source)
    run("-m", "pip", "install", "--no-deps", "--target", site, source)
    shutil.rmtree(source)
    code = "import catalog; print(catalog.__file__, len(catalog.get('demo_val')))"
    assert run("-c", code, cwd=site).stdout.split() == [str(site / "catalog/__init__.py"), "200"]
    assert (site / "bin/catalog").exists()
    assert (site / "catalog/py.typed").exists()
    [installed] = distributions(path=[str(site)])
    assert installed.metadata["License-Expression"] == "Apache-2.0"
    assert installed.read_text("licenses/LICENSE") == (CHECKOUT / "LICENSE").read_text()
