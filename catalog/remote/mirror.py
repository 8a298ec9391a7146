"""The local copy of one remote root, and the notes on what it holds. Nothing here connects.

downloads/KEY/files/   the root's files, under their own names
downloads/KEY/notes/   one note for each thing that a dataset has asked for
downloads/KEY/drafts/  transfers in progress
"""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from catalog.errors import DataError
from catalog.remote.url import Url
from catalog.storage.atomic import write_atomically
from catalog.storage.cache import cache_folder, cache_path, key_name

DOWNLOADS = "downloads"


class Want(msgspec.Struct, frozen=True):
    """One path or pattern of an entry. Its names are normalised, and lie below the root."""

    #: "files" may be globs. An "optional" name is fetched only if it is a file.
    kind: Literal["files", "folder", "optional"]
    text: str  #: As the entry spells it.
    names: tuple[str, ...]  #: With braces expanded.

    def is_glob(self, name: str) -> bool:
        return self.kind == "files" and has_wildcard(name)


class Note(msgspec.Struct):
    root: str
    want: Want
    datasets: list[str] = []
    #: When the check began that the copy last passed, in ns. None while the copy is incomplete.
    checked: int | None = None
    count: int = 0  #: Of its files.


@dataclass(frozen=True)
class Mirror:
    folder: Path

    @classmethod
    def of(cls, url: Url) -> "Mirror":
        return cls(cache_path(DOWNLOADS, url.public(), ""))

    @property
    def files(self) -> Path:
        return self.folder / "files"

    @property
    def drafts(self) -> Path:
        return self.folder / "drafts"

    @property
    def transfer_lock(self) -> Path:
        return self.folder / "transfer.lock"

    def note_path(self, want: Want) -> Path:
        return self.folder / "notes" / f"{key_name([want.kind, want.names])}.json"

    def note(self, want: Want) -> Note | None:
        return _read(self.note_path(want))

    def notes(self) -> list[Note]:
        return [note for path in sorted(self.folder.glob("notes/*.json")) if (note := _read(path))]

    def write(self, note: Note) -> None:
        """Call this under `editing_notes`."""
        path = self.note_path(note.want)
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as file:
            file.write(msgspec.json.encode(note))

    def is_complete(self, want: Want) -> bool:
        note = self.note(want)
        if note is None or note.checked is None:
            return False
        named = (name for name in want.names if not want.is_glob(name))
        return not note.count or all((self.files / name).exists() for name in named)

    def held(self, want: Want) -> Iterator[str]:
        """The names of the local files that `want` covers, and of its folders, with a final "/"."""
        for name in want.names:
            if (self.files / name).is_file():
                yield name
            elif want.is_glob(name):
                matches = glob.glob(name, root_dir=self.files, recursive=True, include_hidden=True)  # noqa: PTH207
                yield from (match for match in matches if (self.files / match).is_file())
            elif want.kind != "optional":
                yield from self._below(name)

    def remove(self, names: set[str]) -> None:
        """Delete these files, and those of these folders that are then empty."""
        for name in sorted(names, reverse=True):  # A folder sorts before its content.
            path = self.files / name
            if not name.endswith("/"):
                path.unlink(missing_ok=True)
            elif path.is_dir() and not any(path.iterdir()):
                path.rmdir()

    def _below(self, name: str) -> Iterator[str]:
        for folder, _, files in os.walk(self.files / name):
            start = f"{Path(folder).relative_to(self.files).as_posix()}/".removeprefix("./")
            yield from filter(None, [start, *(start + file for file in files)])


@contextmanager
def editing_notes() -> Iterator[None]:
    """Clearing holds this lock too, so it knows of every file that somebody is about to use."""
    from filelock import FileLock

    (cache_folder() / DOWNLOADS).mkdir(parents=True, exist_ok=True)
    with FileLock(cache_folder() / DOWNLOADS / "vl-catalog.lock"):
        yield


def has_wildcard(name: str) -> bool:
    return re.search(r"[*?[]", name) is not None


def require_inside(url: Url, name: str) -> str:
    """`name`, which a server gave, provided that it can only be a path inside the mirror."""
    parts = name.removesuffix("/").split("/")
    forbidden = r"[\0\\:]" if os.name == "nt" else r"\0"
    if {"", ".", ".."} & set(parts) or re.search(forbidden, name):
        raise DataError(
            f"{url.public()} holds {name!r}, which cannot be a path inside the cache. "
            "Rename or remove it there."
        )
    return name


def _read(path: Path) -> Note | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Note)
    except (OSError, msgspec.DecodeError):
        return None
