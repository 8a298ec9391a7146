"""An entry with its roots, files, counts and fingerprint, as plain data."""

import json
from pathlib import Path
from typing import Any

from catalog.build import mapper_options
from catalog.config.class_names import class_names
from catalog.config.entry import Concat, Data, Entry, Mix, Subset
from catalog.config.files import survey
from catalog.config.roots import Root, RootedPath
from catalog.errors import CatalogError, MissingDataError
from catalog.registry.access import get


def describe(entry: Entry) -> dict[str, Any]:
    """What only the data can tell is None where that cannot be opened, and `error` says why."""
    facts: dict[str, Any] = {
        "name": entry.name,
        "description": entry.description,
        "declared": entry.where,
        **_data(entry.data),
        "role": entry.role,
        "per": entry.per,
        "evaluator": entry.evaluator,
        "mapper": mapper_options(entry),
        "metadata": entry.metadata,
        "files": [],
        "expect": entry.expect,
        **dict.fromkeys(("records", "rows", "shards", "fields", "classes", "fingerprint", "error")),
    }
    try:
        files = survey(entry)
        facts["files"] = [*map(_file, dict.fromkeys(files.found + files.missing))]
        facts["files"] += [{"path": url, "exists": False, "bytes": None} for url in files.remote]
        if files.remote:  # Opening would fetch them, which may take hours.
            raise MissingDataError(f"{entry.name} is remote. Run `catalog pull {entry.name}`.")
        facts |= _opened(entry)
    except CatalogError as error:
        facts["error"] = str(error)
    return json.loads(json.dumps(facts, default=_spelled, skipkeys=True))


def _data(data: Data) -> dict[str, Any]:
    """Under the key that the entry has in YAML."""
    match data:
        case Concat(members):
            return {"concat": [member.name for member in members]}
        case Mix(members, weights):
            return {"mix": {m.name: weight for m, weight in zip(members, weights, strict=True)}}
        case Subset():
            seed = data.seed if data.fraction else None
            return {"subset": _given(vars(data) | {"of": data.of.name, "seed": seed})}
    return {"source": _given(vars(data))}


def _given(keys: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value not in (None, (), {})}


def _file(path: Path) -> dict[str, Any]:
    size = path.stat().st_size if path.is_file() else None
    return {"path": str(path), "exists": path.exists(), "bytes": size}


def _opened(entry: Entry) -> dict[str, Any]:
    records = get(entry.name)
    tables = {shard.path: shard.table.num_rows for shard in records.shards}
    return {
        "records": len(records),
        "rows": sum(tables.values()),
        "shards": len(tables),
        "fields": list(records[0]),
        "classes": class_names(entry),
        "fingerprint": records.fingerprint(),
    }


def _spelled(value: object) -> str:
    """Roots become paths or URLs; other objects, which `register` allows, their repr."""
    rooted = RootedPath(value, "") if isinstance(value, Root) else value
    if not isinstance(rooted, RootedPath):
        return repr(value)
    if url := rooted.root.url:
        return rooted() if Path(rooted.path).is_absolute() else url.public(rooted.path)
    return f"${rooted.root.env}/{rooted.path}" if rooted.root.value is None else rooted()
