"""Opens the view that an entry describes, and reads the index files of subsets."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from catalog.config.entry import Concat, Entry, Mix, Source, Subset, entry_context
from catalog.config.roots import RootedPath
from catalog.core.errors import DataError, abridge, reading, suggest
from catalog.core.rng import Indices
from catalog.formats.shards import open_shards
from catalog.records.one_per_image import one_per_image
from catalog.records.rows import RowView
from catalog.records.views import ConcatView, MixView, RandomSample, SubsetView, View
from catalog.storage.paths import find_files


def _read_indices(path: Path, key: str | None) -> Indices:
    """Read a JSON list, the list under `key` in a JSON mapping, or numbers with any separator."""
    try:
        text = path.read_text(encoding="utf-8-sig").strip()
        # Let NumPy parse a file of plain numbers. `catalog check --keep` writes millions of them.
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
    # Accept 7.0 for 7, but not 7.000, which may mean seven thousand.
    match = re.fullmatch(r"([0-9]{1,18})(\.(?!000$)0*)?", str(item))
    if not match:
        raise DataError(
            f"{path} holds {item!r:.60}, which is no record index. "
            "Leave only whole numbers from 0, without a header."
        )
    return int(match[1])


def open_view(entry: Entry) -> View:
    """Open the entry's files, or its members, and return the view of its records."""
    view = _open_data(entry)
    if entry.sample_image is None:
        return view
    return SubsetView(view, one_per_image(view, entry.sample_image))


def _open_data(entry: Entry) -> View:
    match entry.data:
        case Source() as source:
            return _open_source(entry, source)
        case Concat(members):
            return ConcatView([open_view(member) for member in members])
        case Mix(members, weights):
            views = [open_view(member) for member in members]
            with entry_context(entry):
                return MixView(views, weights)
        case Subset() as subset:
            parent = open_view(subset.of)
            return SubsetView(parent, _choose(entry, subset, len(parent)))


def _open_source(entry: Entry, source: Source) -> View:
    view = RowView(open_shards(entry, source), entry.per)
    if not len(view):
        files = abridge([str(path) for shard in view.shards for path in shard.origins])
        wanted = "row with a caption" if any(shard.columns for shard in view.shards) else "row"
        raise DataError(
            f"{entry.name} is empty: there is no {wanted} in {files or 'its source'}. "
            "Check the entry's `files` and `columns`.",
            key="columns",
        )
    return view


def _choose(entry: Entry, subset: Subset, total: int) -> range | RandomSample | Indices:
    if subset.first is not None:
        return range(min(subset.first, total))
    if subset.last is not None:
        return range(total)[-subset.last :]
    if subset.fraction is not None:
        return RandomSample(total, max(1, round(subset.fraction * total)), subset.seed)

    if isinstance(subset.indices, RootedPath):
        paths = find_files(entry, subset.indices.root, (subset.indices.path,))
        origin = abridge([str(path) for path in paths])
        with reading(entry.name):
            indices = np.concatenate([_read_indices(path, subset.key) for path in paths])
    else:
        origin, indices = entry.where, np.array(subset.indices, np.int64)
    if not len(indices):
        raise DataError(f"{entry.name} is empty: {origin} lists no index. Add at least one.")
    if indices.max() >= total:
        raise DataError(
            f"{entry.name}: {origin} lists the index {indices.max()}, but {subset.of.name} has "
            f"only {total:,} records. Indexes count from 0; check that they belong to this data."
        )
    return indices
