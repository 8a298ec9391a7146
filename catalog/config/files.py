"""Expands an entry's file patterns and says which files are there."""

import glob
import re
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from braceexpand import braceexpand

from catalog.config.entry import Entry, Source, Subset, naming_entry
from catalog.config.roots import Root, RootedPath, portable
from catalog.errors import ConfigError, MissingDataError, abridge

MOST_FILES = 1_000_000  #: For one pattern.


@dataclass
class Survey:
    """What was looked for. A glob without a match counts as one missing path."""

    found: list[Path] = field(default_factory=list)
    missing: list[Path] = field(default_factory=list)

    def look(self, path: Path) -> None:
        (self.found if path.exists() else self.missing).append(path)


def survey(entry: Entry) -> Survey:
    """Look for the files and folders of `entry` and its members, without opening any."""
    result = Survey()
    for part in entry.walk():
        if isinstance(part.data, Source):
            for pattern in part.data.files:
                _look_for(part, part.data.root, pattern, result)
            for folder in filter(None, (part.data.images, part.data.features)):
                result.look(part.data.root.join(folder))
            if isinstance(part.data.classes, RootedPath):
                result.look(Path(part.data.classes()))
        elif isinstance(part.data, Subset) and isinstance(part.data.indices, RootedPath):
            result.look(Path(part.data.indices()))
    return result


def find_files(entry: Entry, root: Root, patterns: tuple[str, ...]) -> list[Path]:
    """The files that `patterns` name, in order; an error if any is missing."""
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
    """One file or folder, whose name is no pattern; an error if it is missing."""
    with naming_entry(entry):
        path = root.join(name)
    if not path.exists():
        raise _missing(entry, root, [path])
    return path


def _missing(entry: Entry, root: Root, paths: list[Path]) -> MissingDataError:
    listed = abridge([str(path) for path in paths])
    message = f"{entry.name}: cannot find {listed}\n{root.explain()}\n{entry.obtain}"
    return MissingDataError(message.strip())


def _look_for(entry: Entry, root: Root, pattern: str, result: Survey) -> None:
    for name in _expand_braces(entry, portable(pattern)):
        path = root.join(name)
        if not re.search(r"[*?[]", name) or path.exists():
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
