"""Spells the indexes of sound records as a file that a `subset` reads."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from catalog.config.entry import Entry
from catalog.config.files import survey
from catalog.errors import ConfigError
from catalog.permutation import Indices

_AT_ONCE = 65_536


def refuse_sources(path: Path, entries: Iterable[Entry]) -> None:
    """A subset's own list is the likely slip: its new indexes would mean other records."""
    for entry in entries if path.exists() else ():
        if any(map(path.samefile, survey(entry).found)):
            raise ConfigError(f"{entry.name} reads {path}. Give --keep another file.")


def index_text(sound: Mapping[str, Indices]) -> Iterator[str]:
    """One index a line; for several datasets, a JSON object with a list for each name."""
    if len(sound) == 1:
        [indices] = sound.values()
        yield from _joined(indices, "\n")
    else:
        for number, (name, indices) in enumerate(sound.items()):
            yield f"{',' if number else '{'}\n{json.dumps(name)}: ["
            yield from _joined(indices, ",")
            yield "]"
        yield "\n}"
    yield "\n"


def _joined(indices: Indices, separator: str) -> Iterator[str]:
    for start in range(0, len(indices), _AT_ONCE):
        numbers = map(str, indices[start : start + _AT_ONCE].tolist())
        yield (separator if start else "") + separator.join(numbers)
