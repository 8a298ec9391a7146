"""Roots: folders that are looked up each time that they are used, never at import."""

import os
from dataclasses import dataclass
from pathlib import Path

from catalog.errors import MissingDataError


@dataclass(frozen=True)
class Root:
    """A named root or, without a name, the folder of the file that declares an entry."""

    default: str | None
    name: str | None = None
    env: str | None = None

    @property
    def value(self) -> str | None:
        return (os.environ.get(self.env) if self.env else None) or self.default

    def join(self, relative: str = "") -> Path:
        if self.value is None:
            raise MissingDataError(f'the root "{self.name}" has no default. Set {self.env}.')
        return Path(self.value).expanduser().absolute() / Path(portable(relative)).expanduser()

    def explain(self) -> str:
        """Where the root is, why, and how to move it."""
        if self.name is None:
            return f"Relative paths start at {self.join()}. Correct the entry's path."
        if self.env is None:
            return f'The root "{self.name}" is {self.join()}. Correct it under `roots`.'
        why = f"from {self.env}" if os.environ.get(self.env) else f"{self.env} is not set"
        return (
            f'The root "{self.name}" is {self.join()} ({why}). '
            f"Set {self.env} to the folder that holds the data."
        )


@dataclass(frozen=True)
class RootedPath:
    root: Root
    path: str

    def __call__(self) -> str:
        return str(self.root.join(self.path))


def portable(path: str) -> str:
    """`path` with forward slashes, so that one typed on Windows works everywhere."""
    return path.replace("\\", "/")
