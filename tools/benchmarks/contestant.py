"""One contestant in a process of its own, which takes a command a line and answers in JSON."""

import json
import os
import pkgutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.jobs import JOBS, Setting
from benchmarks.revision import CHECKOUT, Revision, alias_moved_modules, require_imported_from

#: Peers that cannot share an environment with the others.
_ENVIRONMENTS = {
    "peers:detectron2": ".venv-detectron2",
    "peer_mosaic:streamed": ".venv-mosaic",
    "peer_mosaic:local": ".venv-mosaic",
    "peer_ffcv:build": ".venv-ffcv",
}
_STEPS_BESIDE = 10


class Contestant:
    """Between commands it is idle, so that passes of different contestants can alternate.

    Args:
        builder: The `module:function` in this package that makes its batches from `setting`.
        revision: The catalog that it imports, if not the installed one.
    """

    def __init__(self, builder: str, setting: Setting, revision: Revision | None = None) -> None:
        arguments = [builder, json.dumps(asdict(setting), default=str)]
        variables = dict(os.environ)
        if revision:
            arguments.append(str(revision.path))
            paths = [str(revision.path), variables.get("PYTHONPATH")]
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
            # Its indexes may have another layout than today's.
            variables["CATALOG_CACHE"] = str(revision.path.parent / "cache")
        self._process = subprocess.Popen(
            [_python_for(builder), "-m", __name__, *arguments],
            cwd=CHECKOUT / "tools",
            env=variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def ask(self, command: str) -> dict[str, Any]:
        """Answers "warm up" first; then "time", or the seconds of a training step to feed."""
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        line = ""
        if self._process.poll() is None:
            print(command, file=self._process.stdin, flush=True)
            line = self._process.stdout.readline()
        if not line:
            self._process.wait()
            return {"absent": "failed; its error is above"}
        return json.loads(line)

    def close(self) -> None:
        self._process.communicate()


def _python_for(builder: str) -> str:
    if builder in _ENVIRONMENTS:
        own = CHECKOUT / _ENVIRONMENTS[builder] / "bin/python"
        if own.exists():
            return str(own)
    return sys.executable


def _serve(builder: str, setting: Setting, revision: Path | None) -> None:
    # Libraries print to stdout too.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    if revision:
        alias_moved_modules()

    import torch

    from benchmarks import passes
    from catalog import CatalogError
    from catalog.commands.bench.meter import train_beside

    device, batches = torch.device(setting.device), None
    for line in sys.stdin:
        answer: dict[str, Any]
        if batches is None:
            try:
                batches = _function(builder)(setting)
                answer = passes.warm_up(batches, setting)
            except ModuleNotFoundError as error:
                answer = {"absent": f"{error.name} is not installed"}
            except CatalogError as error:
                answer = {"absent": " ".join(str(error).split())}
            if revision:
                require_imported_from(revision)
        elif line.strip() == "time":
            answer = _function(JOBS[setting.job].measure)(batches, setting)
        else:
            stream = passes.endless(batches)
            answer = asdict(train_beside(stream, device, float(line), _STEPS_BESIDE))
            del stream
        passes.wait_until_idle()
        print(json.dumps(answer), file=answers, flush=True)


def _function(name: str) -> Any:
    return pkgutil.resolve_name(f"benchmarks.{name}")


if __name__ == "__main__":
    fields = json.loads(sys.argv[2])
    _serve(
        sys.argv[1],
        Setting(**fields | {"folder": Path(fields["folder"])}),
        Path(sys.argv[3]) if sys.argv[3:] else None,
    )
