"""pip builds the kernel where it can, and installs without it where it cannot."""

from importlib.metadata import distributions

import pytest

from catalog.core import native
from catalog.records.catalogs import HAS_DETECTRON2
from tests.support.data import CHECKOUT
from tests.support.processes import run

pytestmark = pytest.mark.skipif(HAS_DETECTRON2, reason="one environment is enough")

LOAD = """
import catalog, catalog.core.native
[batch] = catalog.build_loader("demo_val", batch_size=200, size=8)
print(catalog.__file__, len(batch["image"]), catalog.core.native.kernel is not None)
"""


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    run("-m", "hatchling", "build", "--target", "sdist", "--directory", folder, cwd=CHECKOUT)
    [path] = folder.iterdir()
    return path


def install(source, site, **variables):
    options = "--no-deps", "--no-cache-dir", "--target", site
    return run("-m", "pip", "install", *options, source, **{"CATALOG_KERNEL": ""} | variables)


@pytest.mark.slow
@pytest.mark.skipif(native.kernel is None, reason="this machine has not built the kernel")
def test_an_sdist_installs_with_the_kernel_and_works_outside_the_checkout(sdist, tmp_path):
    install(sdist, tmp_path)

    result = run("-c", LOAD, cwd=tmp_path)
    assert result.stdout.split() == [str(tmp_path / "catalog/__init__.py"), "200", "True"]
    assert "kernel" not in result.stderr
    assert (tmp_path / "bin/catalog").exists()
    assert (tmp_path / "catalog/py.typed").exists()
    [installed] = distributions(path=[str(tmp_path)])
    assert "Tag: cp311-abi3-" in installed.read_text("WHEEL")
    assert installed.metadata["License-Expression"] == "Apache-2.0"
    assert installed.read_text("licenses/LICENSE") == (CHECKOUT / "LICENSE").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("missing", ["compiler", "headers"])
def test_it_installs_without_the_kernel_and_gives_the_remedy(sdist, tmp_path, missing):
    (tmp_path / "jpeglib.h").write_text("#error absent")
    variables = {"CC": "/absent/cc"} if missing == "compiler" else {"CFLAGS": f"-I{tmp_path}"}
    install(sdist, site := tmp_path / "site", **variables)

    result = run("-c", LOAD, cwd=site, CATALOG_KERNEL="")
    assert result.stdout.split() == [str(site / "catalog/__init__.py"), "200", "False"]
    assert "the native kernel was not built. Install a C compiler" in result.stderr


@pytest.mark.slow
def test_a_build_that_requires_the_kernel_fails_without_it(sdist, tmp_path):
    assert install(sdist, tmp_path, CC="/absent/cc", CATALOG_KERNEL=1, check=False).returncode
