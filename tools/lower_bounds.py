"""Print pip constraints that hold each requirement in pyproject.toml at its lower bound."""

import re
import tomllib
from pathlib import Path

BOUNDED = re.compile(r"([\w-]+)(?:\[.*\])?>=([\w.]+)")


def lower_bounds() -> dict[str, str]:
    text = (Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8")
    project = tomllib.loads(text)["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    matches = [BOUNDED.match(requirement) for group in groups for requirement in group]
    return {match[1]: match[2] for match in matches if match}


if __name__ == "__main__":
    for name, version in lower_bounds().items():
        print(f"{name}=={version}")
