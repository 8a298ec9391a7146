"""Roots: the base folders or URLs against which an entry's relative paths are resolved.

A root's environment variable is read on each use, so it may be set after `import catalog`.
`local_path` in storage/paths.py turns a root and a relative path into a path on this machine.
"""

import os
import posixpath
from dataclasses import dataclass, field
from pathlib import Path

from catalog.core.errors import ConfigError
from catalog.core.url import Url


@dataclass(frozen=True)
class Root:
    """A root from `roots` in YAML. Without a name, it is the folder of the entry's YAML file."""

    default: str | None = field(repr=False)  # A URL may hold credentials.
    name: str | None = None
    env: str | None = None

    @property
    def value(self) -> str | None:
        """The folder or URL: the environment variable if it is set, else the default."""
        return (os.environ.get(self.env) if self.env else None) or self.default

    @property
    def url(self) -> Url | None:
        return Url.parse(self.value or "")

    def remote_name(self, relative: str) -> str | None:
        """Normalise `relative` to a path under the root's URL. None if root or path is local."""
        url = self.url
        if not url or at_home(to_posix(relative)).is_absolute():
            return None
        name = posixpath.normpath(to_posix(relative))
        if name.partition("/")[0] == "..":
            raise ConfigError(
                f'"{relative}" lies outside the root "{self.name}", {url.public()}. '
                "Use a root that holds it."
            )
        return "" if name == "." else name


@dataclass(frozen=True)
class RootedPath:
    """A path that is relative to a root."""

    root: Root
    path: str


def at_home(path: str | Path) -> Path:
    """Expand a leading `~`. Path.expanduser would raise for a name such as "~draft.csv"."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def to_posix(path: str) -> str:
    """`path` with forward slashes, so that one typed on Windows works everywhere."""
    return path.replace("\\", "/")
