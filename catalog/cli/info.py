"""`catalog info`: what a name resolves to."""

import json
from collections.abc import Iterator
from typing import Annotated, Any

from typer import Argument, Option

from catalog.errors import abridge
from catalog.progress import printable
from catalog.registry.access import entry_of
from catalog.showing.description import describe

_MOST_FILES = 10
_INDENT = 13


def info(
    name: Annotated[str, Argument(help="The dataset.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON, with every file.")] = False,
) -> None:
    """Print a dataset's resolved entry, its files, its counts and its fingerprint."""
    facts = describe(entry_of(name))
    if as_json:
        print(json.dumps(facts, indent=2))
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
    from rich.filesize import decimal

    # The missing ones first, since those are the ones to act on.
    for file in sorted(files, key=lambda file: file["exists"])[:_MOST_FILES]:
        size = "folder" if file["bytes"] is None else decimal(file["bytes"])
        yield f"{file['path']} ({size if file['exists'] else 'missing'})"
    if len(files) > _MOST_FILES:
        total = decimal(sum(file["bytes"] or 0 for file in files))
        yield f"and {len(files) - _MOST_FILES:,} more; {total} in all"
