"""Decides when a copy is checked against its remote root, and who fetches what has changed."""

import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from catalog.core.errors import CatalogError, DataError, MissingDataError, abridge
from catalog.core.progress import printable
from catalog.core.url import Url
from catalog.parallel.threads import for_each
from catalog.storage.cache import key_name, lease
from catalog.storage.remote.download import outdated, transfer
from catalog.storage.remote.mirror import Manifest, Mirror, RemotePattern, editing_manifests
from catalog.storage.remote.server import RefusedError, RemoteFile, Server, require_listable

WORKERS = 16
MANY_FILES = 1000  #: A larger folder or pattern is checked once a run, not at every opening.

_log = logging.getLogger("catalog")
_QUIET_WAIT = 10  # Seconds. Ranks always queue for a moment.
_RUN_BEGAN = time.time_ns()
_is_local_only = ContextVar("is_local_only", default=False)

_Listing = dict[RemotePattern, list[RemoteFile]]


class AbsentError(MissingDataError):
    """The server answered, and lacks something."""


def is_offline() -> bool:
    value = os.environ.get("CATALOG_OFFLINE", "").strip().lower()
    return _is_local_only.get() or value not in ("", "0", "false", "no", "off")


@contextmanager
def offline() -> Iterator[None]:
    """Within the block, behave as under CATALOG_OFFLINE."""
    token = _is_local_only.set(True)
    try:
        yield
    finally:
        _is_local_only.reset(token)


def fetch(
    url: Url,
    patterns: Sequence[RemotePattern],
    dataset: str,
    *,
    force: bool = False,
    workers: int = WORKERS,
) -> list[RemoteFile]:
    """Make the mirror equal to the root in `wants`, and return what this call had to transfer.

    `force` checks even a large folder that this run has checked before.
    """
    requested_at, mirror = time.time_ns(), Mirror.of(url)
    for pattern in patterns:
        require_listable(url, pattern)
        lease(mirror.manifest_path(pattern))
    if is_offline():
        _require_complete(url, mirror, patterns, dataset)
        return []

    try:
        _add_user(url, mirror, patterns, dataset)
        # Ranks queue here, and one check serves all who asked before it began.
        with _locked(mirror.folder / f"{key_name(sorted(p.names for p in patterns))}.lock", url):
            since = requested_at if force else _RUN_BEGAN
            due = [pattern for pattern in patterns if _is_due(mirror, pattern, requested_at, since)]
            return _update(url, mirror, due, patterns, dataset, workers) if due else []
    except OSError as error:
        if isinstance(error, CatalogError):
            raise
        raise DataError(
            f"cannot copy {url.public()} into the cache: {error}. CATALOG_CACHE must name a "
            "writable folder with free space. To use a read-only one, set CATALOG_OFFLINE=1."
        ) from error


@contextmanager
def _locked(path: Path, url: Url) -> Iterator[None]:
    from filelock import FileLock, Timeout

    try:
        lock = FileLock(path).acquire(timeout=_QUIET_WAIT)
    except Timeout:
        _log.info("Waiting for another process that fetches from %s.", printable(url.public()))
        lock = FileLock(path).acquire()
    with lock:
        yield


def _require_complete(
    url: Url, mirror: Mirror, patterns: Sequence[RemotePattern], dataset: str
) -> None:
    """An optional file must have been asked for too, or we could not tell that there is none."""
    if lacking := [
        url.public(pattern.text) for pattern in patterns if not mirror.is_complete(pattern)
    ]:
        raise MissingDataError(
            f"the cache has no whole copy of {abridge(lacking)}, and CATALOG_OFFLINE is set. "
            f"Unset it and run `catalog pull {dataset}`."
        )
    with suppress(OSError):  # The cache may be read-only.
        _add_user(url, mirror, patterns, dataset)


def _is_due(mirror: Mirror, pattern: RemotePattern, requested_at: int, large_since: int) -> bool:
    manifest = mirror.manifest(pattern)
    if manifest is None or manifest.checked is None:
        return True
    since = large_since if manifest.is_large else requested_at
    return not (since <= manifest.checked <= time.time_ns() and mirror.is_complete(pattern))


def _update(
    url: Url,
    mirror: Mirror,
    due: list[RemotePattern],
    patterns: Sequence[RemotePattern],
    dataset: str,
    workers: int,
) -> list[RemoteFile]:
    began, server = time.time_ns(), Server(url)
    listing = _list(server, mirror, due, workers)
    changed = [pattern for pattern in listing if _differs(mirror, pattern, listing[pattern])]
    if changed:
        # A new table may name new images, so no earlier look at their folder counts.
        rest = _list(
            server, mirror, [pattern for pattern in patterns if pattern not in due], workers
        )
        changed += [pattern for pattern in rest if _differs(mirror, pattern, rest[pattern])]
        listing |= rest

    files: list[RemoteFile] = []
    if changed:
        _mark_incomplete(mirror, changed)
        # Datasets may share files without asking for them in the same words.
        with _locked(mirror.transfer_lock, url):
            for pattern in changed:
                mirror.remove(_surplus(mirror, pattern, listing[pattern]))
            files = outdated(mirror, {f.name: f for p in changed for f in listing[p]}.values())
            if files:
                transfer(server, mirror, files, f"Fetching {dataset}", workers)
    _mark_checked(mirror, listing, began)
    return [file for file in files if not file.name.endswith("/")]


def _list(server: Server, mirror: Mirror, patterns: list[RemotePattern], workers: int) -> _Listing:
    """Fails before any transfer if something is absent."""
    names = [(pattern, name) for pattern in patterns for name in pattern.names]
    # Hashing a Want takes as long as it has names, so answers are filed by position.
    answers: list[list[RemoteFile]] = [[] for _ in names]

    def ask(position: int) -> None:
        pattern, name = names[position]
        try:
            answers[position] = server.look_up(pattern, name)
        except RefusedError:
            # A bucket that may not be listed answers so for a file that it lacks. If we have had
            # the file, expired credentials are the likelier cause.
            if pattern.kind != "optional" or (mirror.files / name).exists():
                raise

    for_each(ask, range(len(names)), threads=workers)

    pairs = zip(names, answers, strict=True)
    if absent := [(p, name) for (p, name), found in pairs if not found and p.kind != "optional"]:
        # The files stay, since a mistyped endpoint should not cost a whole download.
        lacking = {pattern.text for pattern, _ in absent}
        _mark_incomplete(mirror, [pattern for pattern in patterns if pattern.text in lacking])
        raise AbsentError(f"cannot find {abridge([server.url.public(n) for _, n in absent])}")
    in_order = iter(answers)
    return {
        pattern: [file for _ in pattern.names for file in next(in_order)] for pattern in patterns
    }


def _differs(mirror: Mirror, pattern: RemotePattern, files: list[RemoteFile]) -> bool:
    return bool(outdated(mirror, files) or _surplus(mirror, pattern, files))


def _surplus(mirror: Mirror, pattern: RemotePattern, files: list[RemoteFile]) -> set[str]:
    """What the mirror holds and the root no longer does."""
    names = {file.name for file in files}
    folders = {name[: at + 1] for name in names for at, char in enumerate(name) if char == "/"}
    return set(mirror.local_names(pattern)) - names - folders


def _add_user(url: Url, mirror: Mirror, patterns: Sequence[RemotePattern], dataset: str) -> None:
    """Note that `dataset` uses `wants`, before any of their files arrive."""
    if all(
        (manifest := mirror.manifest(pattern)) and dataset in manifest.datasets
        for pattern in patterns
    ):
        return
    with editing_manifests():
        for pattern in patterns:
            manifest = mirror.manifest(pattern) or Manifest(url.public(), pattern)
            manifest.datasets = sorted({*manifest.datasets, dataset})
            mirror.write(manifest)


def _mark_incomplete(mirror: Mirror, patterns: list[RemotePattern]) -> None:
    with editing_manifests():
        for manifest in filter(None, map(mirror.manifest, patterns)):
            manifest.checked = None
            mirror.write(manifest)


def _mark_checked(mirror: Mirror, listing: _Listing, began: int) -> None:
    with editing_manifests():
        for manifest in filter(None, map(mirror.manifest, listing)):
            manifest.checked, manifest.is_large = began, len(listing[manifest.pattern]) > MANY_FILES
            manifest.extent = mirror.extent(manifest)
            mirror.write(manifest)
