"""Downloads files into a mirror in parallel, with retries. A file appears only once whole."""

import logging
import os
import shutil
import threading
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from catalog.core.cancellation import cancel_flag
from catalog.core.errors import DataError, abridge
from catalog.core.progress import printable, progress
from catalog.parallel.threads import for_each
from catalog.storage.atomic import write_atomically
from catalog.storage.cache import cache_folder, key_name
from catalog.storage.remote.mirror import Mirror
from catalog.storage.remote.server import RemoteFile, Server, with_retries

_log = logging.getLogger("catalog")
_MB = 10**6


def outdated(mirror: Mirror, files: Iterable[RemoteFile]) -> list[RemoteFile]:
    return [file for file in files if not _is_current(mirror.files / file.name, file)]


def transfer(
    server: Server, mirror: Mirror, files: list[RemoteFile], title: str, workers: int
) -> None:
    """Download `files`. The caller holds the transfer lock, so existing drafts are leftovers."""
    shutil.rmtree(mirror.drafts, ignore_errors=True)
    mirror.drafts.mkdir(parents=True)
    _require_space(server, mirror, files)
    for folder in (file for file in files if file.name.endswith("/")):
        (mirror.files / folder.name).mkdir(parents=True, exist_ok=True)
    files = [file for file in files if not file.name.endswith("/")]
    if not files:
        return
    total = sum(file.size or 0 for file in files)
    _log.info("%s: %s file(s), %s.", printable(title), f"{len(files):,}", spell_size(total))

    with progress(title, total // _MB or None, "MB") as advance:
        try:
            for_each(partial(_fetch, server, mirror, _Meter(advance)), files, threads=workers)
        finally:  # Deleting the drafts keeps a stalled thread from finishing its file later.
            shutil.rmtree(mirror.drafts, ignore_errors=True)


def spell_size(size: int) -> str:
    from rich.filesize import decimal

    return decimal(size)


class _Meter:
    """Adds up the bytes that all threads receive, and advances a progress bar by megabytes."""

    def __init__(self, advance: Callable[[int], None]) -> None:
        self._advance = advance
        self._lock = threading.Lock()
        self._bytes = 0

    def add(self, count: int) -> None:
        with self._lock:
            megabytes, self._bytes = divmod(self._bytes + count, _MB)
            self._advance(megabytes)


def _fetch(server: Server, mirror: Mirror, meter: _Meter, file: RemoteFile) -> None:
    path = mirror.files / file.name
    received = 0
    is_repeat = False
    cancelled = cancel_flag()  # Per thread, and fsspec may call `count` from another one.

    def count(size: int) -> None:
        nonlocal received
        if cancelled[0]:
            raise DataError("the transfer was stopped.")
        received += size
        meter.add(size)
        if file.size is not None and received > file.size:  # Protects against a full disk.
            raise OSError(f"more bytes arrived than the {file.size:,} that the server lists")

    def attempt() -> None:
        nonlocal file, is_repeat
        count(-received)  # Take a failed attempt's bytes off the progress bar.
        if is_repeat:  # The remote file may have been replaced since it was listed.
            file = server.describe(file.name) or file
        is_repeat = True
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path, drafts=mirror.drafts) as draft:
            server.download(file.name, draft.name, count)
            size = os.fstat(draft.fileno()).st_size
            if file.size not in (None, size):
                raise OSError(f"{size:,} bytes arrived, but the server lists {file.size:,}")
            # A file that is overwritten while it is sent may arrive as a mix of both versions.
            if size > _MB and server.describe(file.name) != file:
                raise OSError("it changed during the transfer")
            os.utime(draft.name, (_version_mtime(file), _version_mtime(file)))

    with_retries(server.url, file.name, attempt)


def _version_mtime(file: RemoteFile) -> int:
    """Hash the remote version (such as an ETag) to a timestamp, used as the local copy's mtime.

    One rename then commits content and version together, so the two can never disagree. The
    result is even, because FAT file systems store times in steps of two seconds.
    """
    return 2 * (int(key_name(file.version), 16) % (8 * 10**8))


def _is_current(path: Path, file: RemoteFile) -> bool:
    if file.name.endswith("/"):
        return path.is_dir()
    try:
        status = path.stat()
    except OSError:
        return False
    # If the server reports no version, the file is always downloaded again.
    is_same_version = bool(file.version) and status.st_mtime == _version_mtime(file)
    return is_same_version and file.size in (None, status.st_size)


def _require_space(server: Server, mirror: Mirror, files: list[RemoteFile]) -> None:
    block = 4096  # Even a small file takes up a whole disk block.
    needed = sum(-(-(file.size or 0) // block) * block for file in files)
    free = shutil.disk_usage(mirror.folder).free
    if needed > free:
        listed = abridge([file.name for file in files if file.size])
        raise DataError(
            f"fetching {listed} from {server.url.public()} needs {spell_size(needed)}, but "
            f"{cache_folder()} has {spell_size(free)} free. Set CATALOG_CACHE to a larger disk, "
            "or make room with `catalog cache --clear`."
        )
