"""Reads the file of record indexes that a subset names."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from catalog.errors import DataError, suggest
from catalog.permutation import Indices


def read_indices(path: Path, key: str | None) -> Indices:
    """A JSON list, a JSON mapping of lists, or numbers between spaces, commas or semicolons."""
    try:
        text = path.read_text(encoding="utf-8-sig").strip()
        # Plain numbers, as `catalog check --keep` writes them by the million, need no Python each.
        if key is None and text and not re.search(r"[^0-9\s]|[0-9]{19}", text, re.ASCII):
            return np.fromstring(text, np.int64, sep=" ")
        data = json.loads(text) if text.startswith(("[", "{")) else re.findall(r"[^\s,;]+", text)
    except UnicodeDecodeError as error:
        raise DataError(f"cannot read {path}: {error}. Save it with the encoding UTF-8.") from None
    except (OSError, ValueError, RecursionError) as error:
        raise DataError(f"cannot read {path}: {error}. Correct or replace the file.") from None
    return np.array([_index(item, path) for item in _list_in(data, key, path)], np.int64)


def _list_in(data: Any, key: str | None, path: Path) -> list[Any]:
    if isinstance(data, dict):
        if key not in data:
            problem = f'has no list "{key}"' if key else "holds named lists, so `key` must pick one"
            raise DataError(f"{path} {problem}. {suggest(key or '', data)}")
        data = data[key]
    elif key:
        raise DataError(f'{path} is no JSON mapping with "{key}". Remove `key`, or mend it.')
    match data:
        case ["int", list(items)]:  # AutoDL's split files put the type first.
            return items
        case list(items):
            return items
    raise DataError(f'"{key}" in {path} is not a list. Name a list of indexes.')


def _index(item: object, path: Path) -> int:
    # 1.000 may mean a thousand.
    if not (match := re.fullmatch(r"([0-9]{1,18})(\.(?!000$)0*)?", str(item))):
        raise DataError(
            f"{path} holds {item!r:.60}, which is no record index. "
            "Leave only whole numbers from 0, without a header."
        )
    return int(match[1])
