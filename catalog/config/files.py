"""Expands an entry's file patterns, says which files are there, and fetches remote ones."""

import glob
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from braceexpand import braceexpand

from catalog.config.entry import Entry, Source, Subset, naming_entry
from catalog.config.roots import Root, RootedPath, portable
from catalog.errors import ConfigError, MissingDataError, abridge
from catalog.remote.fetching import WORKERS, AbsentError, fetch
from catalog.remote.mirror import Mirror, Want, has_wildcard
from catalog.remote.server import RemoteFile, require_listable

MOST_FILES = 1_000_000  #: For one pattern.

#: Where these formats look for class names, beside the first of their `files`.
_COMPANIONS = {
    "aircraft": ("variants.txt", "families.txt", "manufacturers.txt"),
    "cifar": ("batches.meta", "meta"),
    "imagenet16": ("map_clsloc.txt",),
}


class Need(NamedTuple):
    """A path in an entry. An optional one is fetched only if it is a file."""

    kind: Literal["pattern", "file", "folder", "optional"]
    root: Root
    path: str


@dataclass
class Survey:
    """What was looked for. A glob without a match counts as one missing path."""

    found: list[Path] = field(default_factory=list)
    missing: list[Path] = field(default_factory=list)
    remote: list[str] = field(default_factory=list)  #: URLs without a whole copy in the cache.

    def look(self, path: Path) -> None:
        (self.found if path.exists() else self.missing).append(path)


def needs_of(entry: Entry) -> Iterator[Need]:
    """What opening `entry` reads, apart from its members."""
    data = entry.data
    if isinstance(data, Subset) and isinstance(data.indices, RootedPath):
        yield Need("pattern", data.indices.root, data.indices.path)
    if not isinstance(data, Source):
        return
    yield from (Need("pattern", data.root, pattern) for pattern in data.files)
    yield from (Need("folder", data.root, name) for name in (data.images, data.features) if name)
    if isinstance(data.classes, RootedPath):
        yield Need("file", data.root, data.classes.path)
    elif data.classes is None and data.files and data.format in _COMPANIONS:
        beside = posixpath.dirname(_expand_braces(entry, portable(data.files[0]))[0])
        for name in _COMPANIONS[data.format]:
            yield Need("optional", data.root, posixpath.join(beside, name))


def survey(entry: Entry) -> Survey:
    """Look for the files and folders of `entry` and its members, without opening or fetching."""
    result = Survey()
    for part in entry.walk():
        for need in (need for need in needs_of(part) if need.kind != "optional"):
            if (url := need.root.url) and (want := _want(part, need)):
                with naming_entry(part):
                    require_listable(url, want)
                if not Mirror.of(url).is_complete(want):
                    result.remote.append(url.public(want.text))
                    continue
            if need.kind == "pattern":
                _look_for(part, need.root, need.path, result)
            else:
                result.look(need.root.join(need.path))
    return result


def fetch_needs(
    entry: Entry, needs: Sequence[Need], *, force: bool = False, workers: int = WORKERS
) -> list[RemoteFile]:
    """Bring the remote ones among `needs` up to date in the cache; returns what was transferred."""
    fetched = []
    for root in dict.fromkeys(need.root for need in needs):
        wants = [want for need in needs if need.root == root and (want := _want(entry, need))]
        if (url := root.url) and wants:
            with naming_entry(entry):
                try:
                    fetched += fetch(url, wants, entry.name, force=force, workers=workers)
                except AbsentError as error:
                    message = f"{error}\n{root.explain()}\n{entry.obtain}"
                    raise MissingDataError(message.strip()) from None
    return fetched


def find_files(entry: Entry, root: Root, patterns: tuple[str, ...]) -> list[Path]:
    """The files that `patterns` name, in order, fetched if need be; an error if any is missing."""
    fetch_needs(entry, [Need("pattern", root, pattern) for pattern in patterns])
    return local_files(entry, root, patterns)


def local_files(entry: Entry, root: Root, patterns: tuple[str, ...]) -> list[Path]:
    """`find_files` for a caller that has just fetched them."""
    result = Survey()
    try:
        for pattern in patterns:
            _look_for(entry, root, pattern, result)
    except MissingDataError as error:
        raise MissingDataError(f"{entry.name}: {error}") from None
    if result.missing:
        raise _missing(entry, root, result.missing)
    return result.found


def require_path(entry: Entry, root: Root, name: str) -> Path:
    """One file or folder, whose name is no pattern, fetched if need be; an error if missing."""
    is_folder = Need("folder", root, name) in needs_of(entry)
    fetch_needs(entry, [Need("folder" if is_folder else "file", root, name)])
    with naming_entry(entry):
        path = root.join(name)
    if not path.exists():
        raise _missing(entry, root, [path])
    return path


def _want(entry: Entry, need: Need) -> Want | None:
    """What to ask the server for. None for a local path."""
    if not need.root.url:
        return None
    paths = _expand_braces(entry, portable(need.path)) if need.kind == "pattern" else [need.path]
    with naming_entry(entry):
        names = tuple(name for name in map(need.root.remote_name, paths) if name is not None)
        text = need.root.remote_name(need.path) or ""
    kind = need.kind if need.kind in ("folder", "optional") else "files"
    return Want(kind, text, names) if names else None


def _missing(entry: Entry, root: Root, paths: list[Path]) -> MissingDataError:
    listed = abridge([str(path) for path in paths])
    message = f"{entry.name}: cannot find {listed}\n{root.explain()}\n{entry.obtain}"
    return MissingDataError(message.strip())


def _look_for(entry: Entry, root: Root, pattern: str, result: Survey) -> None:
    for name in _expand_braces(entry, portable(pattern)):
        path = root.join(name)
        if not has_wildcard(name) or path.exists():
            result.look(path)
            continue
        # The root stays out of the pattern, since its own name may hold brackets.
        matches = glob.glob(str(Path(name).expanduser()), root_dir=root.join(), recursive=True)  # noqa: PTH207
        result.found += [root.join(match) for match in sorted(matches)]
        result.missing += [] if matches else [path]


def _expand_braces(entry: Entry, pattern: str) -> list[str]:
    too_many = ConfigError(
        f'{entry.where}: "{pattern}" names more than {MOST_FILES:,} files. Narrow the pattern.'
    )
    # braceexpand lists a whole range before it yields the first name.
    ranges = re.findall(r"\{(-?\d{1,99})\.\.(-?\d{1,99})", pattern)
    if any(abs(int(last) - int(first)) >= MOST_FILES for first, last in ranges):
        raise too_many
    try:
        names = list(islice(braceexpand(pattern), MOST_FILES + 1))
    except ValueError:
        raise ConfigError(
            f'{entry.where}: the braces in "{pattern}" do not pair up. Quote the whole pattern.'
        ) from None
    if len(names) > MOST_FILES:
        raise too_many
    return names
