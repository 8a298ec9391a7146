"""`catalog info`: what a name resolves to."""

import json
from collections.abc import Iterator
from typing import Any

from catalog.cli.options import AsJson, Name
from catalog.cli.output import print_json
from catalog.errors import abridge
from catalog.progress import printable
from catalog.registry.access import entry_of
from catalog.remote.transfer import spell_size
from catalog.showing.description import describe

_MOST_FILES = 10
_INDENT = 13


def info(name: Name, as_json: AsJson = False) -> None:
    """Print a dataset's resolved entry, its files, its counts and its fingerprint."""
    facts = describe(entry_of(name))
    if as_json:
        print_json(facts)
        return
    for key, value in facts.items():
        lines = _files(value) if key == "files" else _settings(value)
        if value not in (None, "", [], {}):
            text = printable("\n".join(lines)).replace("\n", "\n" + " " * _INDENT)
            print(f"{key:<{_INDENT}}{text}")


def _settings(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from (f"{key}: {_brief(item)}" for key, item in value.items())
    else:
        yield f"{value:,}" if isinstance(value, int) else _brief(value)


def _brief(value: Any) -> str:
    if isinstance(value, list):
        return abridge([*map(_brief, value)], 10)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _files(files: list[dict[str, Any]]) -> Iterator[str]:
    # The missing ones first, since those are the ones to act on.
    for file in sorted(files, key=lambda file: file["exists"])[:_MOST_FILES]:
        size = "folder" if file["bytes"] is None else spell_size(file["bytes"])
        yield f"{file['path']} ({size if file['exists'] else 'missing'})"
    if len(files) > _MOST_FILES:
        total = spell_size(sum(file["bytes"] or 0 for file in files))
        yield f"and {len(files) - _MOST_FILES:,} more; {total} in all"
