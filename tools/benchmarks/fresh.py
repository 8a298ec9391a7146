"""Measures a few lines of code in a new interpreter, which has no warm imports or leftovers."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

# The peak is sampled, since the system's own figure counts the pages of mapped files too.
_PROGRAM = """
import json, os, threading, time, psutil
def private(process=psutil.Process()):
    memory = process.memory_info()
    return (memory.rss - getattr(memory, "shared", 0)) / 1e6
def _watch():
    global _peak
    while not time.sleep(0.02):
        _peak = max(_peak, private())
result = {{}}
{before}
_peak = _first = private()
threading.Thread(target=_watch, daemon=True).start()
_start = time.perf_counter()
{timed}
_seconds = time.perf_counter() - _start
print(json.dumps(dict(seconds=_seconds, private_mb=max(_peak, private()) - _first) | result))
"""


def measure(folder: Path, timed: str, *, before: str = "import catalog") -> dict[str, Any]:
    """The `seconds` of `timed`, the most `private_mb` that it adds, and its dict `result`.

    It runs in `folder`, which also holds its cache and any datasets.yaml.
    """
    program = _PROGRAM.format(before=textwrap.dedent(before), timed=textwrap.dedent(timed))
    variables = {"CATALOG_CACHE": str(folder.absolute() / "cache")}
    variables["CATALOG_PATH"] = "datasets.yaml" if (folder / "datasets.yaml").exists() else ""
    output = subprocess.check_output(
        [sys.executable, "-c", program], cwd=folder, env=os.environ | variables
    )
    return json.loads(output.splitlines()[-1])


def declare(folder: Path, **sources: dict[str, Any]) -> None:
    """Name training splits for the programs that run in `folder`."""
    entries = {name: {"source": source, "role": "train"} for name, source in sources.items()}
    (folder / "datasets.yaml").write_text(json.dumps({"datasets": entries}))
