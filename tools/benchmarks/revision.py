"""An earlier revision of catalog, for `--against`."""

import subprocess
import sys
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
#: The private modules that our contestants use, and where their contents were in the first release.
_FORMER_MODULES = {
    "commands.bench": ["measuring"],
    "commands.bench.meter": ["measuring.meter", "measuring.training"],
    "commands.pack.command": ["cli.pack"],
    "image.decode": ["image.decode", "image.header"],
    "storage.ipc": ["storage.ipc", "storage.pixels"],
}


@dataclass(frozen=True)
class Revision:
    name: str  #: As the user gave it.
    commit: str
    path: Path  #: The folder that holds its package.


def export(name: str, folder: Path) -> Revision:
    """Writes the git revision `name` into `folder`, ready to be imported."""
    git = ["git", "-C", str(CHECKOUT)]
    found = subprocess.run(
        [*git, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}"],
        stdout=subprocess.PIPE,
        text=True,
    )
    if found.returncode:
        sys.exit(f"--against: {CHECKOUT} has no revision {name}. Give a commit, branch or tag.")
    commit, source = found.stdout.strip(), folder / "source"
    source.mkdir(parents=True)
    archive = subprocess.check_output([*git, "archive", commit])
    subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
    if not (source / "hatch_build.py").exists():
        return Revision(name, commit, source)
    # Unbuilt, it would run without its kernel and be an unfairly slow rival.
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"]
    subprocess.run([*install, str(folder / "built"), str(source)], check=True)
    return Revision(name, commit, folder / "built")


def alias_moved_modules() -> None:
    """Lets the benchmark's imports work on a revision from before the modules moved."""
    if find_spec("catalog.commands") is None:
        for name, former in _FORMER_MODULES.items():
            first, *others = (import_module(f"catalog.{module}") for module in former)
            for other in others:
                vars(first).update(vars(other) | vars(first))
            sys.modules[f"catalog.{name}"] = first


def require_imported_from(path: Path) -> None:
    """Raises if any part of catalog came from elsewhere, as an editable install may make it."""
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__file__", None) if name.split(".")[0] == "catalog" else None
        if file and not Path(file).resolve().is_relative_to(path.resolve()):
            raise RuntimeError(f"{name} was imported from {file}, not from {path}.")
