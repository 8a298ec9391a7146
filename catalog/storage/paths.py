"""Resolves an entry's file patterns to local paths, and fetches those of remote roots."""

import glob
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from braceexpand import braceexpand

from catalog.config.entry import Entry, Source, Subset, entry_context
from catalog.config.formats import format_spec
from catalog.config.roots import Root, RootedPath, at_home, to_posix
from catalog.core.errors import ConfigError, DataError, MissingDataError, abridge
from catalog.core.limits import FILES, NESTING
from catalog.storage.remote.mirror import Mirror, RemotePattern, has_wildcard
from catalog.storage.remote.server import RemoteFile, require_listable
from catalog.storage.remote.sync import WORKERS, AbsentError, fetch

_LONGEST_PATH = 4096  # Linux's. Without it, a long pattern would be copied a million times.
# Captures a range as braceexpand reads it, which is with a line break at its end too.
_TOKEN = re.compile(r"\{(-?\d+|[A-Za-z])\.\.(-?\d+|[A-Za-z])(?:\.\.-?(\d+))?\n?\}|[{},]")


def expand_braces(pattern: str) -> list[str]:
    """`pattern` has forward slashes, and so escapes nothing."""
    if count_names(pattern) > FILES.value:
        raise _too_many_files(pattern)
    names = []
    for name in braceexpand(pattern):
        if len(name) > _LONGEST_PATH:
            raise ConfigError(f"{name!r:.80} is longer than any path. Correct it.")
        names.append(name)
    return names


def _too_many_files(pattern: str) -> ConfigError:
    return ConfigError(f"{FILES.refusal(f'{pattern!r:.200} names')}. Narrow the pattern.")


def count_names(pattern: str) -> int:
    """Exact up to the limit. braceexpand cannot tell: it lists every range before it yields."""
    enough, deepest = FILES.value + 1, NESTING.value
    groups = [[1]]  # For the pattern and each open brace: how many names each alternative has.
    for token in _TOKEN.finditer(pattern):
        factor = 1
        if token[0] == "{":
            groups.append([1])
        elif token[0] == ",":
            groups[-1] += [1] * (len(groups) > 1)
        elif token[0] != "}":
            factor = _count_range(token)
        elif len(groups) > 1:
            factor = sum(groups.pop())
        else:
            raise _unpaired_braces(pattern)
        if len(groups) - 1 > deepest:
            raise ConfigError(f"{NESTING.refusal(f'{pattern!r:.80} has')}. List the files.")
        groups[-1][-1] = min(groups[-1][-1] * factor, enough)
    if len(groups) > 1:
        raise _unpaired_braces(pattern)
    return groups[0][0]


def _count_range(token: re.Match[str]) -> int:
    first, last, step = token.groups("1")
    if max(map(len, (first, last, step))) > 40:
        raise ConfigError(f"the numbers in {token[0]!r:.80} are too long. Correct them.")
    if first.isalpha() or last.isalpha():
        return len([*braceexpand(token[0])])
    return abs(int(last) - int(first)) // (int(step) or 1) + 1


def _unpaired_braces(pattern: str) -> ConfigError:
    return ConfigError(f"the braces in {pattern!r:.200} do not pair up. Quote the whole pattern.")


class RequiredPath(NamedTuple):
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
        (self.found if _exists(path) else self.missing).append(path)


def local_path(root: Root, relative: str = "") -> Path:
    """Where `relative` lies on this machine. Below a remote root, that is inside the cache.

    This downloads nothing, so the path may not exist yet.
    """
    url, name = root.url, root.remote_name(relative)
    if url and name is not None:
        return Mirror.of(url).files / name
    if root.value is None:
        raise MissingDataError(f'the root "{root.name}" has no default. Set {root.env}.')
    return at_home(root.value).absolute() / at_home(to_posix(relative))


def required_paths(entry: Entry) -> Iterator[RequiredPath]:
    """What opening `entry` reads, apart from its members."""
    data = entry.data
    if isinstance(data, Subset) and isinstance(data.indices, RootedPath):
        yield RequiredPath("pattern", data.indices.root, data.indices.path)
    if not isinstance(data, Source):
        return
    yield from (RequiredPath("pattern", data.root, pattern) for pattern in data.files)
    yield from (
        RequiredPath("folder", data.root, name) for name in (data.images, data.features) if name
    )
    if isinstance(data.classes, RootedPath):
        yield RequiredPath("file", data.root, data.classes.path)
    elif data.classes is None and data.files and format_spec(data.format).class_files:
        with entry_context(entry):
            beside = posixpath.dirname(expand_braces(to_posix(data.files[0]))[0])
        for name in format_spec(data.format).class_files:
            yield RequiredPath("optional", data.root, posixpath.join(beside, name))


def survey(entry: Entry) -> Survey:
    """Look for the files and folders of `entry` and its members, without opening or fetching."""
    result = Survey()
    for part in entry.walk():
        for need in (need for need in required_paths(part) if need.kind != "optional"):
            if (url := need.root.url) and (want := _remote_pattern(part, need)):
                with entry_context(part):
                    require_listable(url, want)
                if not Mirror.of(url).is_complete(want):
                    result.remote.append(url.public(want.text))
                    continue
            with entry_context(part):
                if need.kind == "pattern":
                    _add_matches(need.root, need.path, result)
                else:
                    result.look(local_path(need.root, need.path))
    return result


def fetch_remote(
    entry: Entry, needs: Sequence[RequiredPath], *, force: bool = False, workers: int = WORKERS
) -> list[RemoteFile]:
    """Bring the remote ones among `needs` up to date in the cache; returns what was transferred."""
    fetched = []
    for root in dict.fromkeys(need.root for need in needs):
        wants = [
            want for need in needs if need.root == root and (want := _remote_pattern(entry, need))
        ]
        if (url := root.url) and wants:
            with entry_context(entry):
                try:
                    fetched += fetch(url, wants, entry.name, force=force, workers=workers)
                except AbsentError as error:
                    message = f"{error}\n{_explain(root)}\n{entry.obtain}"
                    raise MissingDataError(message.strip()) from None
    return fetched


def find_files(entry: Entry, root: Root, patterns: tuple[str, ...]) -> list[Path]:
    """The files that `patterns` name, in order, fetched if need be; an error if any is missing."""
    fetch_remote(entry, [RequiredPath("pattern", root, pattern) for pattern in patterns])
    return local_files(entry, root, patterns)


def local_files(entry: Entry, root: Root, patterns: tuple[str, ...]) -> list[Path]:
    """`find_files` for a caller that has just fetched them."""
    result = Survey()
    with entry_context(entry):
        for pattern in patterns:
            _add_matches(root, pattern, result)
    if result.missing:
        raise _missing_error(entry, root, result.missing)
    return result.found


def require_path(entry: Entry, root: Root, name: str) -> Path:
    """One file or folder, whose name is no pattern, fetched if need be; an error if missing."""
    is_folder = RequiredPath("folder", root, name) in required_paths(entry)
    fetch_remote(entry, [RequiredPath("folder" if is_folder else "file", root, name)])
    with entry_context(entry):
        if _exists(path := local_path(root, name)):
            return path
    raise _missing_error(entry, root, [path])


def _remote_pattern(entry: Entry, need: RequiredPath) -> RemotePattern | None:
    """What to ask the server for. None for a local path."""
    if not need.root.url:
        return None
    with entry_context(entry):
        paths = expand_braces(to_posix(need.path)) if need.kind == "pattern" else [need.path]
        names = tuple(name for name in map(need.root.remote_name, paths) if name is not None)
        text = need.root.remote_name(need.path) or ""
    kind = need.kind if need.kind in ("folder", "optional") else "files"
    return RemotePattern(kind, text, names) if names else None


def _missing_error(entry: Entry, root: Root, paths: list[Path]) -> MissingDataError:
    listed = abridge([str(path) for path in paths])
    message = f"{entry.name}: cannot find {listed}\n{_explain(root)}\n{entry.obtain}"
    return MissingDataError(message.strip())


def _explain(root: Root) -> str:
    """For errors: where the root is, why, and how to move it."""
    place = root.url.public() if root.url else local_path(root)
    if root.name is None:
        return f"Relative paths start at {place}. Correct the entry's path."
    if root.env is None:
        return f'The root "{root.name}" is {place}. Correct it under `roots`.'
    why = f"from {root.env}" if os.environ.get(root.env) else f"{root.env} is not set"
    return (
        f'The root "{root.name}" is {place} ({why}). '
        f"Set {root.env} to the folder that holds the data."
    )


def _add_matches(root: Root, pattern: str, result: Survey) -> None:
    most = len(result.found) + FILES.value
    for name in expand_braces(to_posix(pattern)):
        path = local_path(root, name)
        if not has_wildcard(name) or _exists(path):
            result.look(path)
            continue
        # The root stays out of the pattern, since its own name may hold brackets.
        found = glob.iglob(str(at_home(name)), root_dir=local_path(root), recursive=True)  # noqa: PTH207
        matches = sorted(islice(found, FILES.value + 1))
        result.found += map(local_path(root).joinpath, matches)
        result.missing += [] if matches else [path]
        if len(result.found) > most:
            raise _too_many_files(pattern)


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError as error:
        raise DataError(
            f"cannot look for {path}: {error.strerror}. Check the path and its permissions."
        ) from error
