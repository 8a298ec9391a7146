"""Roots: folders or URLs that are looked up each time that they are used, never at import."""

import os
import posixpath
from dataclasses import dataclass, field
from pathlib import Path

from catalog.core.errors import ConfigError
from catalog.core.url import Url


@dataclass(frozen=True)
class Root:
    """A named root or, without a name, the folder of the file that declares an entry."""

    default: str | None = field(repr=False)  # A URL may hold credentials.
    name: str | None = None
    env: str | None = None

    @property
    def value(self) -> str | None:
        return (os.environ.get(self.env) if self.env else None) or self.default

    @property
    def url(self) -> Url | None:
        return Url.parse(self.value or "")

    def remote_name(self, relative: str) -> str | None:
        """`relative` as a plain name below the URL. None if it, or the root, is local."""
        if not (url := self.url) or at_home(to_posix(relative)).is_absolute():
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
    root: Root
    path: str


def at_home(path: str | Path) -> Path:
    """Expands `~`. Path.expanduser would raise for a name such as "~draft.csv"."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def to_posix(path: str) -> str:
    """`path` with forward slashes, so that one typed on Windows works everywhere."""
    return path.replace("\\", "/")
