"""Runs the chosen jobs and writes their results."""

import argparse
import json
import platform
import statistics
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import catalog
from benchmarks.contestant import Contestant
from benchmarks.data import MAKERS
from benchmarks.indexing import measure_indexing
from benchmarks.jobs import BASELINE, CEILING, JOBS, OURS, PEERS, Setting
from benchmarks.opening import measure_opening
from benchmarks.report import Rows, draw_chart, table
from benchmarks.scale import measure_scale
from benchmarks.soak import measure_soak
from catalog.cores import usable_cores

#: Jobs without contestants.
_SOLO_JOBS: dict[str, Callable[[Path, argparse.Namespace], Rows]] = {
    "open": lambda folder, args: measure_opening(folder, args.captions, args.rounds),
    "index": lambda folder, args: measure_indexing(folder, args.captions),
    "soak": lambda folder, args: measure_soak(folder, args.samples),
    "scale": lambda folder, args: measure_scale(folder, 10 * args.captions),
}


def main() -> None:
    args = _parser().parse_args()
    results: dict[str, Rows] = {}
    try:
        with tempfile.TemporaryDirectory(prefix="catalog-benchmark-") as scratch:
            for job in args.jobs:
                results[job] = _run(job, Path(scratch), args)
                print(table(job, results[job]), end="\n\n", flush=True)
    except catalog.CatalogError as error:
        sys.exit(str(error))

    args.out.mkdir(parents=True, exist_ok=True)
    machine = {"cores": usable_cores(), "device": args.device, "python": platform.python_version()}
    machine |= {name: version(name) for name in ("torch", "pillow", "simplejpeg", "pyarrow")}
    (args.out / "results.json").write_text(
        json.dumps({"machine": machine, "jobs": results}, indent=1)
    )
    (args.out / "results.md").write_text(
        "\n\n".join(table(*item) for item in results.items()) + "\n"
    )
    if find_spec("matplotlib"):
        draw_chart(results, args.out / "results.png")
    else:
        print('No chart: matplotlib is not installed. It comes with ".[bench]".', file=sys.stderr)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Compare catalog with its baselines and peers.")
    jobs = [*JOBS, *_SOLO_JOBS]
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=jobs)
    parser.add_argument("--source", default="coco_captions_val2017", help="a split with JPEGs")
    parser.add_argument("--images", type=int, default=512 * usable_cores(), help="in each pass")
    parser.add_argument("--captions", type=int, default=10_000_000, help="open, index and scale")
    parser.add_argument("--samples", type=int, default=1_000_000, help="for soak")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--batch-size", type=int, help="default: each job's own")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--no-training", action="store_true", help="run no step beside the loaders")
    parser.add_argument("--out", type=Path, default=Path("output/benchmark"))
    return parser


def _run(name: str, scratch: Path, args: argparse.Namespace) -> Rows:
    folder = scratch / (JOBS[name].data if name in JOBS else name)
    is_new = not folder.exists()
    folder.mkdir(exist_ok=True)
    if name in _SOLO_JOBS:
        return _SOLO_JOBS[name](folder, args)
    job = JOBS[name]
    if is_new:
        MAKERS[job.data](folder, args.source, args.images)
    batch_size = args.batch_size or job.batch_size
    setting = Setting(name, folder, usable_cores(), args.device, batch_size, job.options)
    names = [name for name in job.contestants if not (args.no_peers and name in PEERS)]

    with ExitStack() as stack:
        contestants = {name: Contestant(name, setting) for name in names}
        for contestant in contestants.values():
            stack.callback(contestant.close)
        rows: dict[str, dict[str, Any]]
        rows = {name: {"contestant": name} | contestants[name].ask("warm up") for name in names}
        present = {name: contestants[name] for name in names if "absent" not in rows[name]}
        rounds = [{n: c.ask("time") for n, c in present.items()} for _ in range(args.rounds)]
        for name in present:
            rows[name] |= _medians(name, rounds)
        if job.trains and not args.no_training:
            # The baseline keeps up with this step even on the half of the cores that it leaves.
            seconds = 2.5 * batch_size / rows[BASELINE]["images_per_second"]
            loaders = {name: present[name] for name in present if name != CEILING}
            rounds = [
                {n: c.ask(str(seconds)) for n, c in loaders.items()} for _ in range(args.rounds)
            ]
            for name in loaders:
                rows[name] |= _median_of([each[name] for each in rounds])
    return sorted(
        rows.values(),
        key=lambda row: (not row["contestant"].startswith(OURS), -row.get("ratio", 0)),
    )


def _medians(name: str, rounds: list[dict[str, dict[str, Any]]]) -> dict[str, Any]:
    """The ratio is taken within each round, since the machine's speed drifts between them."""
    passes = [each[name] for each in rounds]
    if failed := [each for each in passes if "absent" in each]:
        return failed[0]
    if any("images_per_second" not in each.get(BASELINE, ()) for each in rounds):
        return {"absent": "there is no baseline to compare with"}
    ratios = [
        each[name]["images_per_second"] / each[BASELINE]["images_per_second"] for each in rounds
    ]
    return _median_of(passes) | {"ratio": statistics.median(ratios), "ratios": ratios}


def _median_of(passes: list[dict[str, Any]]) -> dict[str, Any]:
    return {key: statistics.median(each[key] for each in passes) for key in passes[0]}
