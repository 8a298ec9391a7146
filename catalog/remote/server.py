"""Asks a remote root what it holds, through fsspec."""

import posixpath
import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from catalog.errors import ConfigError
from catalog.extras import MissingExtraError, import_extra
from catalog.remote.mirror import Want, has_wildcard, require_inside
from catalog.remote.retries import RefusedError, with_retries
from catalog.remote.url import Url

#: What fsspec's back ends call a file's version, best first.
_VERSION_KEYS = ("ETag", "etag", "generation", "Last-Modified", "LastModified", "mtime")
_PACKAGES = {"s3": "s3fs", "gs": "gcsfs", "http": "aiohttp", "https": "aiohttp"}


@dataclass(frozen=True, slots=True)
class RemoteFile:
    name: str  #: Below the root. A folder's ends in "/".
    size: int | None  #: HTTP servers need not tell.
    version: str


class Server:
    def __init__(self, url: Url) -> None:
        self.url = url
        self._fs, self._top = _connect(url)

    def look_up(self, want: Want, name: str) -> list[RemoteFile]:
        """All that one of `want`'s names covers. Nothing, if it does not exist."""
        if want.is_glob(name):
            return self._matches(name)
        if want.kind == "folder":
            return self._below(name)
        try:
            file = with_retries(self.url, name, lambda: self.describe(name))
        except RefusedError:
            # A bucket that may not be listed answers so for a file that it lacks.
            if want.kind == "optional":
                return []
            raise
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
        depth = None if "**" in parts else len(parts) - len(fixed)
        matches = re.compile(glob_translate("/".join(parts))).match
        return self._below(
            "/".join(fixed),
            depth,
            lambda name: name == pattern or (not name.endswith("/") and bool(matches(name))),
        )

    def _below(
        self, folder: str, depth: int | None = None, keep: Callable[[str], bool] = bool
    ) -> list[RemoteFile]:
        files = []
        start = posixpath.join(folder, "")
        listing = with_retries(self.url, folder, lambda: self._list(self._address(folder), depth))
        for path, facts in listing.items():
            file = _file(f"{path}/".removeprefix(f"{self._top}/")[:-1], facts)
            if file.name.startswith(start) and file.name != "/" and keep(file.name):
                require_inside(self.url, file.name)
                files.append(file)
        return files

    def _list(self, path: str, depth: int | None) -> dict[str, dict[str, Any]]:
        """`find` with a depth would silently leave out a folder that it fails to list."""
        try:
            if depth is None:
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
    # Without a version nothing proves a copy current, so it must never seem so.
    version = next(filter(None, map(facts.get, _VERSION_KEYS)), None) or secrets.token_hex()
    return RemoteFile(name, facts["size"], str(version))


def _connect(url: Url) -> tuple[Any, str]:
    """The file system, and the root's path in it."""
    purpose = f"The root {url.public()}"
    fsspec = import_extra("fsspec", extra="remote", purpose=purpose)
    package = import_extra(_PACKAGES.get(url.scheme, "fsspec"), extra="remote", purpose=purpose)
    options: dict[str, Any] = {"use_listings_cache": False}
    if url.is_http:
        # By default, aiohttp ends any transfer after five minutes.
        patient = {"timeout": package.ClientTimeout(total=None, sock_connect=30, sock_read=60)}
        configured = fsspec.config.conf.get("http", {}) | fsspec.config.conf.get("https", {})
        options["client_kwargs"] = patient | configured.get("client_kwargs", {})
        return fsspec.filesystem(url.scheme, **options), ""
    try:
        system, top = fsspec.core.url_to_fs(url.private(), **options)
    except ImportError as error:
        raise MissingExtraError(f"{purpose} needs another package: {error}") from None
    except Exception as error:
        raise ConfigError(
            f"cannot use {url.public()}: {url.redact(str(error))}. "
            "Correct the root, or fsspec's configuration."
        ) from None
    return system, top.rstrip("/")
