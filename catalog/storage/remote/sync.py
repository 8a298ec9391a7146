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
from catalog.storage.remote.mirror import Manifest, Mirror, RemotePattern, editing_notes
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
    wants: Sequence[RemotePattern],
    dataset: str,
    *,
    force: bool = False,
    workers: int = WORKERS,
) -> list[RemoteFile]:
    """Make the mirror equal to the root in `wants`, and return what this call had to transfer.

    `force` checks even a large folder that this run has checked before.
    """
    asked, mirror = time.time_ns(), Mirror.of(url)
    for want in wants:
        require_listable(url, want)
        lease(mirror.note_path(want))
    if is_offline():
        _require_complete(url, mirror, wants, dataset)
        return []

    try:
        _amend(url, mirror, wants, dataset)
        # Ranks queue here, and one check serves all who asked before it began.
        with _in_turn(mirror.folder / f"{key_name(sorted(w.names for w in wants))}.lock", url):
            since = asked if force else _RUN_BEGAN
            due = [want for want in wants if _is_due(mirror, want, asked, since)]
            return _update(url, mirror, due, wants, dataset, workers) if due else []
    except OSError as error:
        if isinstance(error, CatalogError):
            raise
        raise DataError(
            f"cannot copy {url.public()} into the cache: {error}. CATALOG_CACHE must name a "
            "writable folder with free space. To use a read-only one, set CATALOG_OFFLINE=1."
        ) from error


@contextmanager
def _in_turn(path: Path, url: Url) -> Iterator[None]:
    from filelock import FileLock, Timeout

    try:
        held = FileLock(path).acquire(timeout=_QUIET_WAIT)
    except Timeout:
        _log.info("Waiting for another process that fetches from %s.", printable(url.public()))
        held = FileLock(path).acquire()
    with held:
        yield


def _require_complete(
    url: Url, mirror: Mirror, wants: Sequence[RemotePattern], dataset: str
) -> None:
    """An optional file must have been asked for too, or we could not tell that there is none."""
    if lacking := [url.public(want.text) for want in wants if not mirror.is_complete(want)]:
        raise MissingDataError(
            f"the cache has no whole copy of {abridge(lacking)}, and CATALOG_OFFLINE is set. "
            f"Unset it and run `catalog pull {dataset}`."
        )
    with suppress(OSError):  # The cache may be read-only.
        _amend(url, mirror, wants, dataset)


def _is_due(mirror: Mirror, want: RemotePattern, asked: int, asked_for_many: int) -> bool:
    note = mirror.note(want)
    if note is None or note.checked is None:
        return True
    since = asked_for_many if note.is_large else asked
    return not (since <= note.checked <= time.time_ns() and mirror.is_complete(want))


def _update(
    url: Url,
    mirror: Mirror,
    due: list[RemotePattern],
    wants: Sequence[RemotePattern],
    dataset: str,
    workers: int,
) -> list[RemoteFile]:
    began, server = time.time_ns(), Server(url)
    listing = _list(server, mirror, due, workers)
    changed = [want for want in listing if _differs(mirror, want, listing[want])]
    if changed:
        # A new table may name new images, so no earlier look at their folder counts.
        rest = _list(server, mirror, [want for want in wants if want not in due], workers)
        changed += [want for want in rest if _differs(mirror, want, rest[want])]
        listing |= rest

    files: list[RemoteFile] = []
    if changed:
        _mark_incomplete(mirror, changed)
        # Datasets may share files without asking for them in the same words.
        with _in_turn(mirror.transfer_lock, url):
            for want in changed:
                mirror.remove(_surplus(mirror, want, listing[want]))
            files = outdated(mirror, {f.name: f for w in changed for f in listing[w]}.values())
            if files:
                transfer(server, mirror, files, f"Fetching {dataset}", workers)
    _mark_checked(mirror, listing, began)
    return [file for file in files if not file.name.endswith("/")]


def _list(server: Server, mirror: Mirror, wants: list[RemotePattern], workers: int) -> _Listing:
    """Fails before any transfer if something is absent."""
    names = [(want, name) for want in wants for name in want.names]
    # Hashing a Want takes as long as it has names, so answers are filed by position.
    answers: list[list[RemoteFile]] = [[] for _ in names]

    def ask(position: int) -> None:
        want, name = names[position]
        try:
            answers[position] = server.look_up(want, name)
        except RefusedError:
            # A bucket that may not be listed answers so for a file that it lacks. If we have had
            # the file, expired credentials are the likelier cause.
            if want.kind != "optional" or (mirror.files / name).exists():
                raise

    for_each(ask, range(len(names)), threads=workers)

    pairs = zip(names, answers, strict=True)
    if absent := [(w, name) for (w, name), found in pairs if not found and w.kind != "optional"]:
        # The files stay, since a mistyped endpoint should not cost a whole download.
        lacking = {want.text for want, _ in absent}
        _mark_incomplete(mirror, [want for want in wants if want.text in lacking])
        raise AbsentError(f"cannot find {abridge([server.url.public(n) for _, n in absent])}")
    in_order = iter(answers)
    return {want: [file for _ in want.names for file in next(in_order)] for want in wants}


def _differs(mirror: Mirror, want: RemotePattern, files: list[RemoteFile]) -> bool:
    return bool(outdated(mirror, files) or _surplus(mirror, want, files))


def _surplus(mirror: Mirror, want: RemotePattern, files: list[RemoteFile]) -> set[str]:
    """What the mirror holds and the root no longer does."""
    names = {file.name for file in files}
    folders = {name[: at + 1] for name in names for at, char in enumerate(name) if char == "/"}
    return set(mirror.held(want)) - names - folders


def _amend(url: Url, mirror: Mirror, wants: Sequence[RemotePattern], dataset: str) -> None:
    """Note that `dataset` uses `wants`, before any of their files arrive."""
    if all((note := mirror.note(want)) and dataset in note.datasets for want in wants):
        return
    with editing_notes():
        for want in wants:
            note = mirror.note(want) or Manifest(url.public(), want)
            note.datasets = sorted({*note.datasets, dataset})
            mirror.write(note)


def _mark_incomplete(mirror: Mirror, wants: list[RemotePattern]) -> None:
    with editing_notes():
        for note in filter(None, map(mirror.note, wants)):
            note.checked = None
            mirror.write(note)


def _mark_checked(mirror: Mirror, listing: _Listing, began: int) -> None:
    with editing_notes():
        for note in filter(None, map(mirror.note, listing)):
            note.checked, note.is_large = began, len(listing[note.want]) > MANY_FILES
            note.extent = mirror.extent(note)
            mirror.write(note)
