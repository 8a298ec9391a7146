"""pyproject.toml names what the package uses, each with a bound that `make test-oldest` tries."""

import re
import sys
import tomllib

import yaml
from lower_bounds import lower_bounds

from tests.support.data import CHECKOUT

PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
FOR_DEVELOPERS = {"bench", "dev", "test"}
DISTRIBUTIONS = {"PIL": "pillow", "open_clip": "open_clip_torch", "yaml": "pyyaml"}
NOT_IMPORTED = {"aiohttp", "s3fs"}  # fsspec imports them.
IMPORT = re.compile(
    r"^ *from (\w+)[\w.]* import |^ *import (\w+)[\w.]*(?: as \w+)?(?:  #.*)?$"
    r'|import_extra\(\s*f?"(\w+)',
    re.MULTILINE,
)


def declared():
    extras = PROJECT["optional-dependencies"]
    groups = [PROJECT["dependencies"], *(extras[name] for name in extras.keys() - FOR_DEVELOPERS)]
    return {re.match(r"[\w-]+", requirement)[0] for group in groups for requirement in group}


def test_the_package_uses_exactly_what_it_declares():
    source = "\n".join(path.read_text() for path in (CHECKOUT / "catalog").rglob("*.py"))
    modules = {*map("".join, IMPORT.findall(source))} - {*sys.stdlib_module_names, "catalog"}
    used = {DISTRIBUTIONS.get(module, module) for module in modules}
    assert used - {"detectron2"} == declared() - NOT_IMPORTED  # detectron2 is not on PyPI.


def test_every_dependency_has_a_lower_bound():
    assert declared() - lower_bounds().keys() == {"triton"}  # torch pins the one that it needs.


def test_the_oldest_environment_starts_from_the_lower_bounds():
    listed = yaml.safe_load((CHECKOUT / "environment-oldest.yml").read_text())["dependencies"]
    pins = dict(item.split("=")[:2] for item in listed if "=" in item)
    bounds = lower_bounds()
    assert pins == {
        "python": PROJECT["requires-python"].removeprefix(">="),
        "pytorch": bounds["torch"] + ".0",
        "torchvision": bounds["torchvision"] + ".0",
    }
