"""A resolved entry: linked to its roots and members, with every setting decided."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from catalog.config.roots import Root, RootedPath
from catalog.config.schema import Per, Role
from catalog.core.errors import ConfigError, error_context, reading


@dataclass(frozen=True)
class Source:
    format: str
    root: Root
    files: tuple[str, ...]
    images: str | None
    columns: dict[str, str | None]  #: None leaves a field out.
    split: str | None
    options: dict[str, Any]
    features: str | None = None
    #: Names, labels with their names, a file, or the name of a well-known list.
    classes: tuple[str, ...] | dict[str, str] | RootedPath | str | None = None
    header: bool | None = None
    encoding: str | None = None


@dataclass(frozen=True)
class Subset:
    of: "Entry"
    indices: tuple[int, ...] | RootedPath | None
    key: str | None
    first: int | None
    fraction: float | None
    seed: int
    last: int | None = None


@dataclass(frozen=True)
class Concat:
    members: tuple["Entry", ...]


@dataclass(frozen=True)
class Mix:
    members: tuple["Entry", ...]
    weights: tuple[int, ...]


Data = Source | Subset | Concat | Mix


@dataclass(frozen=True)
class Entry:
    """Stands alone, so that another process can open it without any registration."""

    name: str
    data: Data
    description: str
    role: Role
    per: Per
    evaluator: str | None
    sample_image: int | None  #: The seed that keeps one record of each image, if any.
    expect: int | None
    mapper: dict[str, Any]
    metadata: dict[str, Any]
    obtain: str
    #: Settings that its members disagree on, and that therefore fell back to their defaults.
    disputed: tuple[str, ...]
    where: str = field(compare=False)  #: The file and entry, for messages.

    def walk(self) -> Iterator["Entry"]:
        """This entry and all that it derives from."""
        yield self
        for member in members_of(self.data):
            yield from member.walk()

    def with_members(self, change: Callable[["Entry"], "Entry"]) -> "Entry":
        if isinstance(self.data, Source):
            return self
        if isinstance(self.data, Subset):
            return replace(self, data=replace(self.data, of=change(self.data.of)))
        return replace(self, data=replace(self.data, members=tuple(map(change, self.data.members))))

    def bare(self) -> "Entry":
        """Only what opening needs. Mapper options and metadata may hold what does not pickle."""
        return replace(self.with_members(Entry.bare), mapper={}, metadata={})


def members_of(data: Data) -> tuple[Entry, ...]:
    if isinstance(data, Source):
        return ()
    return (data.of,) if isinstance(data, Subset) else data.members


@contextmanager
def entry_context(entry: Entry) -> Iterator[None]:
    """Adds the dataset to errors from code that knows only its files."""
    with reading(entry.name), error_context(entry.where, ConfigError):
        yield
