"""Asks a remote root what it holds, through fsspec."""

import math
import posixpath
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from catalog.errors import ConfigError, DataError
from catalog.remote.connection import connect
from catalog.remote.mirror import Want, has_wildcard, is_inside
from catalog.remote.retries import with_retries
from catalog.remote.url import Url

#: What fsspec's back ends call a file's version, best first. It promises none of them.
_VERSION_KEYS = ("ETag", "etag", "generation", "Last-Modified", "LastModified", "mtime")
#: Their `find` is one flat listing. Any other walks, and skips the folders that it fails to list.
_BUCKETS = ("s3", "gs")


@dataclass(frozen=True, slots=True)
class RemoteFile:
    name: str  #: Below the root. A folder's ends in "/".
    size: int | None  #: HTTP servers need not tell.
    version: str  #: Empty if the server tells none.


class Server(threading.local):
    """Each thread connects for itself, since only fsspec's asynchronous back ends may be shared."""

    def __init__(self, url: Url) -> None:
        self.url = url
        self._fs, self._top = connect(url)

    def look_up(self, want: Want, name: str) -> list[RemoteFile]:
        """All that one of `want`'s names covers. Nothing, if it does not exist."""
        if want.is_glob(name):
            return self._matches(name)
        if want.kind == "folder":
            return self._below(name)
        file = with_retries(self.url, name, lambda: self.describe(name))
        if file and file.name.endswith("/"):
            return [] if want.kind == "optional" else self._below(name)
        return [file] if file else []

    def describe(self, name: str) -> RemoteFile | None:
        try:
            facts = self._fs.info(self._address(name))
        except FileNotFoundError as error:
            # Over HTTP, fsspec reports every failure like this, even a refused connection.
            cause = error.__cause__
            if self.url.is_http and cause and getattr(cause, "status", None) not in (404, 410):
                raise cause from None
            return None
        is_index_page = self.url.is_http and facts.get("url", "").partition("?")[0].endswith("/")
        return _file(name, facts | {"type": "directory"} if is_index_page else facts)

    def download(self, name: str, target: str, advance: Callable[[int], None]) -> None:
        from fsspec.callbacks import Callback

        callback = Callback()
        callback.relative_update = advance
        self._fs.get_file(self._address(name), target, callback=callback)

    def _address(self, name: str) -> str:
        return self.url.private(name) if self.url.is_http else f"{self._top}/{name}".rstrip("/")

    def _matches(self, pattern: str) -> list[RemoteFile]:
        """fsspec's own glob would take brackets in the root's name for part of the pattern."""
        from fsspec.utils import glob_translate

        parts = [p if p == "**" else re.sub(r"\*+", "*", p) for p in pattern.split("/")]
        fixed = list(takewhile(lambda part: not has_wildcard(part), parts))
        depth = math.inf if "**" in parts else len(parts) - len(fixed)
        matches = re.compile(glob_translate("/".join(parts))).match
        return self._below(
            "/".join(fixed),
            depth,
            lambda name: name == pattern or (not name.endswith("/") and bool(matches(name))),
        )

    def _below(
        self, folder: str, depth: float = math.inf, keep: Callable[[str], bool] = bool
    ) -> list[RemoteFile]:
        files = []
        start = posixpath.join(folder, "")
        listing = with_retries(self.url, folder, lambda: self._list(self._address(folder), depth))
        for path, facts in listing.items():
            file = _file(f"{path}/".removeprefix(f"{self._top}/")[:-1], facts)
            if file.name.startswith(start) and file.name != "/" and keep(file.name):
                if not is_inside(file.name):
                    raise DataError(
                        f"{self.url.public()} holds {file.name!r}, which cannot be a path inside "
                        "the cache. Rename or remove it there."
                    )
                files.append(file)
        return files

    def _list(self, path: str, depth: float) -> dict[str, dict[str, Any]]:
        try:
            if depth == math.inf and self.url.scheme in _BUCKETS:
                return self._fs.find(path, withdirs=True, detail=True)
            listing = {facts["name"]: facts for facts in self._fs.ls(path, detail=True)}
        except FileNotFoundError:
            return {}
        for name, facts in list(listing.items()):
            if depth > 1 and facts["type"] == "directory" and name.rstrip("/") != path:
                listing |= self._list(name, depth - 1)
        return listing


def require_listable(url: Url, want: Want) -> None:
    if url.is_http and (want.kind == "folder" or any(map(want.is_glob, want.names))):
        raise ConfigError(
            f"{url.public(want.text)} must be listed, which HTTP cannot do. Name each file, as in "
            '"part_{0..9}.arrow", and put images into the files with `catalog pack`; '
            "or use a bucket's own URL."
        )


def _file(name: str, facts: dict[str, Any]) -> RemoteFile:
    if facts["type"] == "directory" or name.endswith("/"):
        return RemoteFile(f"{name.removesuffix('/')}/", 0, "")
    version = next(filter(None, map(facts.get, _VERSION_KEYS)), "")
    return RemoteFile(name, facts["size"], str(version))
