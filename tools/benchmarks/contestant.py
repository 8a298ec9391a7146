"""One contestant in a process of its own, which takes a command a line and answers in JSON."""

import json
import os
import pkgutil
import subprocess
import sys
from dataclasses import asdict
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from benchmarks.jobs import BASELINE, CEILING, JOBS, OURS, PLAIN, RAW, Setting

_BUILDERS = {
    OURS: "ours:ours",
    RAW: "ours:packed_raw",
    CEILING: "ours:Ceiling",
    PLAIN: "ours:plain",
    "catalog, tar": "storage:from_tar",
    "catalog, Parquet": "storage:from_parquet",
    "catalog, loose files": "storage:from_files",
    "torchvision v2": "peers:torchvision_v2",
    "detectron2": "peers:detectron2",
    "WebDataset": "peers:webdataset",
    "HF datasets": "peers:hf_datasets",
    "SPDL": "peers:spdl",
    "LitData": "peers:litdata",
    "DALI": "peers:dali",
}
_TOOLS = Path(__file__).parent.parent
_STEPS_BESIDE = 10


class Contestant:
    """Between commands it is idle, so that passes of different contestants can alternate."""

    def __init__(self, name: str, setting: Setting) -> None:
        own = _TOOLS.parent / ".venv-detectron2/bin/python"
        python = own if name == "detectron2" and own.exists() else sys.executable
        self._process = subprocess.Popen(
            [python, "-m", __name__, name, json.dumps(asdict(setting), default=str)],
            cwd=_TOOLS,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def ask(self, command: str) -> dict[str, Any]:
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        print(command, file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        return json.loads(line) if line else {"absent": "failed; its error is above"}

    def close(self) -> None:
        self._process.communicate()


def _serve(name: str, setting: Setting) -> None:
    # Libraries print to stdout too.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    import torch

    from catalog import CatalogError
    from catalog.measuring import meter
    from catalog.measuring.training import train_beside

    device, batches = torch.device(setting.device), None
    for line in sys.stdin:
        answer: dict[str, Any]
        if batches is None:
            try:
                builder = JOBS[setting.job].baseline if name == BASELINE else _BUILDERS[name]
                batches = pkgutil.resolve_name(f"benchmarks.{builder}")(setting)
                answer = {"peak_memory_mb": meter.peak_megabytes(batches)}
            except ModuleNotFoundError as error:
                answer = {"absent": f"{error.name} is not installed"}
            except CatalogError as error:
                answer = {"absent": " ".join(str(error).split())}
        elif line.strip() == "time":
            answer = asdict(meter.time_pass(batches, device))
        else:
            endless = chain.from_iterable(repeat(batches))
            answer = asdict(train_beside(endless, device, float(line), _STEPS_BESIDE))
            del endless
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    fields = json.loads(sys.argv[2])
    _serve(sys.argv[1], Setting(**fields | {"folder": Path(fields["folder"])}))
