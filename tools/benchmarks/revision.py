"""An earlier revision of catalog, for `--against`."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]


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
    if not (source / "catalog/native").exists():
        return Revision(name, commit, source)
    # Unbuilt, it would run without its kernel and be an unfairly slow rival.
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"]
    subprocess.run([*install, str(folder / "built"), str(source)], check=True)
    return Revision(name, commit, folder / "built")


def require_imported_from(path: Path) -> None:
    """Raises if any part of catalog came from elsewhere, as an editable install may make it."""
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__file__", None) if name.split(".")[0] == "catalog" else None
        if file and not Path(file).resolve().is_relative_to(path.resolve()):
            raise RuntimeError(f"{name} was imported from {file}, not from {path}.")
