"""Measures any loader's speed, processor time and memory, alone and beside a training step."""

import math
import statistics
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import psutil
import torch
from torch import nn

from catalog.parallel.cores import usable_cores

Batches = Iterable[Mapping[str, Any]]

_MEMORY_INTERVAL = 0.2  # Seconds between memory measurements, which are slow.
_WARM_UP = 3  # Initial training steps to ignore, while the workers still fill their queue.


@dataclass(frozen=True)
class Pass:
    images_per_second: float
    cores: float
    first_batch_seconds: float


def time_pass(batches: Batches, device: torch.device) -> Pass:
    """Time one pass over `batches`, including the start of any workers."""
    images = 0
    first = None
    busy = _processor_seconds()
    start = time.perf_counter()
    for batch in batches:
        images += len(batch["index"])
        if first is None:
            first = clock(device) - start
    seconds = clock(device) - start
    return Pass(images / seconds, (_processor_seconds() - busy) / seconds, first or seconds)


def peak_megabytes(batches: Batches) -> float:
    """Return the most memory that this process and its workers hold during a pass."""
    peak = 0.0
    sampled = 0.0
    for _ in batches:
        if time.perf_counter() - sampled > _MEMORY_INTERVAL:
            peak = max(peak, megabytes())
            sampled = time.perf_counter()
    return peak


def megabytes() -> float:
    """Return the memory of this process and its workers.

    On Linux, shared pages count once, and memory-mapped files are left out.
    """
    total = 0
    for process in _family():
        with suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
            total += _anonymous_bytes(process)
    return total / 1e6


def clock(device: torch.device) -> float:
    """Wait for this thread's CUDA stream, if the device has one, and return the time."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()
    return time.perf_counter()


@dataclass(frozen=True)
class Beside:
    """The time that a loader adds to a training step, as fractions of the step's time alone."""

    wait: float  #: Spent waiting for the next batch.
    slow_down: float  #: Added to the step itself, which competes with the workers.


def train_beside(batches: Batches, device: torch.device, seconds: float, steps: int) -> Beside:
    """Time a training step of about `seconds` after each batch, and again without the loader.

    `batches` must not run out, or the loader would be idle during the last steps. On the CPU the
    step gets half of the cores. The baseline is timed both before and after the loader runs.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, usable_cores() // 2))
    try:
        step = _TrainingStep(device, seconds)
        alone = [step() for _ in range(steps // 2)]
        waits, beside = [], []
        asked = clock(device)
        for _ in islice(batches, _WARM_UP + steps):
            waits.append(clock(device) - asked)
            beside.append(step())
            asked = clock(device)
        for _ in range(_WARM_UP):  # Other libraries' workers may still be filling their queue.
            step()
        reference = statistics.mean(alone + [step() for _ in range(steps // 2)])
    finally:
        torch.set_num_threads(threads)
    wait, slowed = (statistics.mean(times[_WARM_UP:]) / reference for times in (waits, beside))
    return Beside(wait, slowed - 1)


class _TrainingStep:
    """Forward pass, backward pass and update of a small network, repeated to last `seconds`."""

    def __init__(self, device: torch.device, seconds: float) -> None:
        self._device = device
        layers = [m for _ in range(4) for m in (nn.Conv2d(32, 32, 3, padding=1), nn.ReLU())]
        self._model = nn.Sequential(*layers).to(device)
        self._optimizer = torch.optim.SGD(self._model.parameters(), lr=1e-4)
        self._inputs = torch.rand(4 if device.type == "cpu" else 512, 32, 32, 32, device=device)
        self._repeats = 1
        self._repeats = math.ceil(seconds / min(self() for _ in range(10)))

    def __call__(self) -> float:
        """Run the step, and return the seconds that it took."""
        start = clock(self._device)
        for _ in range(self._repeats):
            self._optimizer.zero_grad()
            (self._model(self._inputs) - 1).square().mean().backward()
            self._optimizer.step()
        return clock(self._device) - start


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
