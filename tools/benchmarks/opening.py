"""The open job: from nothing to the first record, each time in a new interpreter."""

import statistics
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.data import write_table
from benchmarks.fresh import declare, measure

_SHARDS, _CAPTIONS_AN_IMAGE = 40, 5
#: A list of dicts takes minutes and gigabytes at the full size, so it reads this share.
_BASELINE_SHARDS = 4

_LIST_OF_DICTS = """
import pyarrow as pa
records = []
for arr_id in range({shards}):
    table = pa.ipc.open_file(pa.memory_map(f"{{arr_id}}.arrow")).read_all()
    rows = zip(table["image_id"].to_pylist(), table["caption"].to_pylist())
    for cur_id, (id_, texts) in enumerate(rows):
        records += [dict(image_id=id_, captions=[t], arr_id=arr_id, cur_id=cur_id) for t in texts]
records[0]
"""


def measure_opening(folder: Path, captions: int, rounds: int) -> list[dict[str, Any]]:
    _write_shards(folder, captions)
    share = captions * _BASELINE_SHARDS // _SHARDS
    programs = {
        "`import catalog`": ("", "import catalog"),
        f"catalog, {captions:,} captions": ("import catalog", "catalog.get('big')[0]"),
        f"list of dicts, {share:,} captions": ("", _LIST_OF_DICTS.format(shards=_BASELINE_SHARDS)),
    }
    runs = [
        {name: measure(folder, timed, before=before) for name, (before, timed) in programs.items()}
        for _ in range(rounds)
    ]
    keys = ("seconds", "private_mb")
    return [
        {"contestant": name} | {k: statistics.median(run[name][k] for run in runs) for k in keys}
        for name in programs
    ]


def _write_shards(folder: Path, captions: int) -> None:
    rows = captions // _SHARDS // _CAPTIONS_AN_IMAGE
    texts = pa.array(
        [f"a caption of the usual length, for image {n}" for n in range(rows * _CAPTIONS_AN_IMAGE)]
    )
    lists = pa.ListArray.from_arrays(np.arange(rows + 1) * _CAPTIONS_AN_IMAGE, texts)
    for shard in range(_SHARDS):
        columns = {"image": [b"\xff"] * rows, "caption": lists, "image_id": np.arange(rows)}
        write_table(folder / f"{shard}.arrow", pa.table(columns))
    declare(folder, big={"format": "arrow", "files": [f"{{0..{_SHARDS - 1}}}.arrow"]})
