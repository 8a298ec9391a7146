"""The open job: from nothing to the first record, each time in a new interpreter."""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.data import write_table

_SHARDS, _CAPTIONS_AN_IMAGE = 40, 5
#: A list of dicts takes minutes and gigabytes at the full size, so it reads this share.
_BASELINE_SHARDS = 4

_PROGRAM = """
import json, time, psutil
def private():
    memory = psutil.Process().memory_info()
    return (memory.rss - getattr(memory, "shared", 0)) / 1e6
{before}
memory, start = private(), time.perf_counter()
{timed}
print(json.dumps({{"seconds": time.perf_counter() - start, "private_mb": private() - memory}}))
"""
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
    runs = [{name: _run(folder, *parts) for name, parts in programs.items()} for _ in range(rounds)]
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
    entry = {
        "source": {"format": "arrow", "files": [f"{{0..{_SHARDS - 1}}}.arrow"]},
        "role": "train",
    }
    (folder / "big.yaml").write_text(json.dumps({"datasets": {"big": entry}}))


def _run(folder: Path, before: str, timed: str) -> dict[str, float]:
    command = [sys.executable, "-c", _PROGRAM.format(before=before, timed=timed)]
    variables = os.environ | {"CATALOG_PATH": "big.yaml"}
    return json.loads(subprocess.check_output(command, cwd=folder, env=variables))
