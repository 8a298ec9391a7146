"""Speed, processor time and memory of one pass over some batches."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psutil
import torch

Batches = Iterable[Mapping[str, Any]]

_MEMORY_INTERVAL = 0.2  # Seconds. Reading the page tables is slow.


@dataclass(frozen=True)
class Pass:
    images_per_second: float
    cores: float
    first_batch_seconds: float


def time_pass(batches: Batches, device: torch.device) -> Pass:
    """From asking for the first batch, which starts any workers, until the last has arrived."""
    images, first = 0, None
    busy, start = _processor_seconds(), time.perf_counter()
    for batch in batches:
        images += len(batch["index"])
        if first is None:
            first = clock(device) - start
    seconds = clock(device) - start
    return Pass(images / seconds, (_processor_seconds() - busy) / seconds, first or seconds)


def peak_megabytes(batches: Batches) -> float:
    """The most memory that this process and its workers held during a pass."""
    peak, sampled = 0.0, 0.0
    for _ in batches:
        if time.perf_counter() - sampled > _MEMORY_INTERVAL:
            peak, sampled = max(peak, megabytes()), time.perf_counter()
    return peak


def megabytes() -> float:
    """Counts pages that processes share once, and none of the files that are merely mapped."""
    total = 0
    for process in _family():
        with suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
            total += _anonymous_bytes(process)
    return total / 1e6


def clock(device: torch.device) -> float:
    """The time, once the work that is queued on this thread's stream has ended."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()
    return time.perf_counter()


def _anonymous_bytes(process: psutil.Process) -> int:
    if not psutil.LINUX:
        return process.memory_info().rss
    with open(f"/proc/{process.pid}/smaps_rollup") as lines:  # noqa: PTH123
        return sum(
            int(x.split()[1]) * 1024 for x in lines if x.startswith(("Pss_Anon", "Pss_Shmem"))
        )


def _processor_seconds() -> float:
    total = 0.0
    for process in _family():
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


def _family() -> list[psutil.Process]:
    return [psutil.Process(), *psutil.Process().children(recursive=True)]
