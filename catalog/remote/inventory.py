"""Lists and deletes what we have put into the cache. Other files there are never touched."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from catalog.remote.mirror import DOWNLOADS, Mirror, Note, editing_notes
from catalog.storage.cache import TITLES, cache_folder, claim, titles_of

#: By the verb of a title. What any other verb made is "derived".
_KINDS = {"Indexing": "index", "Decompressing": "copy"}


@dataclass(frozen=True)
class Item:
    kind: str  #: download, index, copy, derived or listing.
    users: tuple[str, ...]  #: Datasets or, for a copy, the name of the file.
    source: str | None  #: A download's URL.
    path: Path  #: The file whose lease protects it.
    sizes: dict[str, int] = field(repr=False)  #: By path, since downloads may share files.
    is_complete: bool = True


def inventory() -> list[Item]:
    downloads = [_download(mirror, note) for mirror in _mirrors() for note in mirror.notes()]
    # A companion that the root lacks leaves only a note.
    downloads = [item for item in downloads if item.sizes or not item.is_complete]
    return [*downloads, *_titled(), *_listings()]


def total_size(items: list[Item]) -> int:
    return sum({path: size for item in items for path, size in item.sizes.items()}.values())


def clear(is_chosen: Callable[[Item], bool]) -> tuple[int, list[Item]]:
    """Delete the chosen items. Returns the bytes freed, and the items that a process still uses."""
    freed, busy = 0, []
    for item in filter(is_chosen, [*_titled(), *_listings()]):
        with claim(item.path) as is_free:
            if not is_free:
                busy.append(item)
                continue
            for path in item.sizes:
                Path(path).unlink(missing_ok=True)
            freed += total_size([item])
    for mirror in _mirrors():
        freed += _clear_mirror(mirror, is_chosen, busy)
    return freed, busy


def _clear_mirror(mirror: Mirror, is_chosen: Callable[[Item], bool], busy: list[Item]) -> int:
    with ExitStack() as locks:
        locks.enter_context(editing_notes())
        gone: list[Note] = []
        kept: list[Note] = []
        for note in mirror.notes():
            item = _download(mirror, note)
            is_free = is_chosen(item) and locks.enter_context(claim(item.path))
            (gone if is_free else kept).append(note)
            if is_chosen(item) and not is_free and item.sizes:
                busy.append(item)
        if not gone:
            return 0

        names = {name for note in gone for name in mirror.held(note.want)}
        names -= {name for note in kept for name in mirror.held(note.want)}
        freed = sum(_sizes(mirror.files / name for name in names if name[-1] != "/").values())
        freed += _clear_drafts(mirror)
        for note in gone:  # Should we be interrupted, what is left is listed as incomplete.
            note.checked = None
            mirror.write(note)
        mirror.remove(names)
        for note in gone:
            mirror.note_path(note.want).unlink()
        if not kept:
            shutil.rmtree(mirror.folder)
        return freed


def _clear_drafts(mirror: Mirror) -> int:
    """Unless a transfer is running, they are those of a killed process."""
    from filelock import FileLock, Timeout

    with suppress(Timeout), FileLock(mirror.transfer_lock, timeout=0):
        size = sum(_sizes(mirror.drafts.glob("*")).values())
        shutil.rmtree(mirror.drafts, ignore_errors=True)
        return size
    return 0


def _mirrors() -> list[Mirror]:
    return [Mirror(path) for path in _keyed(DOWNLOADS, "") if not path.is_symlink()]


def _download(mirror: Mirror, note: Note) -> Item:
    names = (name for name in mirror.held(note.want) if not name.endswith("/"))
    drafts = mirror.drafts.glob("*") if note.checked is None else ()
    return Item(
        kind="download",
        users=tuple(note.datasets),
        source=f"{note.root}/{note.want.text}",
        path=mirror.note_path(note.want),
        sizes=_sizes(mirror.files / name for name in names) | _sizes(drafts),
        is_complete=note.checked is not None,
    )


def _titled() -> Iterator[Item]:
    """A key's files are its titles, its data, a lock, and perhaps a killed writer's draft."""
    for folder in sorted({label.parent for label in _keyed("*", TITLES)}):
        by_key: dict[str, list[Path]] = {}
        for path in folder.iterdir():
            by_key.setdefault(path.name.lstrip(".").partition(".")[0], []).append(path)
        for key, paths in sorted(by_key.items()):
            if _is_key(key) and (titles := [t.partition(" ") for t in titles_of(folder / key)]):
                yield Item(
                    kind=_KINDS.get(titles[0][0], "derived"),
                    users=tuple(sorted({subject for _, _, subject in titles})),
                    source=None,
                    path=folder / key,
                    # The titles come last, so that an interrupted clearing leaves no orphan.
                    sizes=_sizes(sorted(paths, key=lambda path: path.suffix == TITLES)),
                    is_complete=any(p.suffix not in (TITLES, ".lock", ".partial") for p in paths),
                )


def _listings() -> Iterator[Item]:
    for path in _keyed("folders", ".msgpack"):
        yield Item("listing", (), None, path, _sizes([path]))


def _keyed(kind: str, suffix: str) -> list[Path]:
    paths = cache_folder().glob(f"{kind}/*{suffix}")
    return sorted(path for path in paths if _is_key(path.name.removesuffix(suffix)))


def _is_key(name: str) -> bool:
    return re.fullmatch("[0-9a-f]{32}", name) is not None


def _sizes(paths: Iterable[Path]) -> dict[str, int]:
    sizes = {}
    for path in paths:
        with suppress(FileNotFoundError):
            sizes[os.fspath(path)] = path.lstat().st_size
    return sizes
