"""The beside job: what one worker and another thread of the same process cost each other."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import torch

from benchmarks.jobs import Setting
from benchmarks.passes import Stream, endless, lasting
from catalog.commands.bench import meter

_CALLS_A_STEP = 200


def measure_beside(batches: meter.Batches, setting: Setting) -> dict[str, float]:
    """One round, in which each side runs alone and then at once beside the other."""
    device = torch.device(setting.device)
    return _beside_python(batches, device, setting.seconds) | _beside_step(
        batches, device, setting.seconds
    )


def _beside_python(
    batches: meter.Batches, device: torch.device, seconds: float
) -> dict[str, float]:
    stream = _started(batches)
    alone = meter.time_pass(lasting(stream, seconds), device)
    with _repeating(_pure_python):
        beside = meter.time_pass(lasting(stream, seconds), device)
    return {"images_per_second": alone.images_per_second, "beside_python": beside.images_per_second}


def _beside_step(batches: meter.Batches, device: torch.device, seconds: float) -> dict[str, float]:
    """The loader's speed is given too, since a loader that stalls would cost the step nothing."""
    step = partial(_launch_bound_step, torch.zeros(16, device=device))
    alone = _steps_per_second(step, device, seconds)
    stream = _started(batches)
    with _repeating(partial(next, stream)) as batches_per_second:
        beside = _steps_per_second(step, device, seconds)
    batch_size = len(next(stream)["index"])
    return {
        "steps_alone": alone,
        "steps_beside": beside,
        "beside_step": batches_per_second.result() * batch_size,
    }


def _started(batches: meter.Batches) -> Stream:
    stream = endless(batches)
    next(stream)
    return stream


def _pure_python() -> None:
    """Holds the GIL until the interpreter takes it away."""
    total = 0
    for number in range(10_000):
        total += number


def _launch_bound_step(values: torch.Tensor) -> None:
    """Each call does next to no arithmetic, but lets go of the GIL and needs it back."""
    for _ in range(_CALLS_A_STEP):
        values = torch.tanh(values)


def _steps_per_second(step: Callable[[], None], device: torch.device, seconds: float) -> float:
    steps, start = 0, meter.clock(device)
    while not steps or time.perf_counter() - start < seconds:
        step()
        steps += 1
    return steps / (meter.clock(device) - start)


@contextmanager
def _repeating(work: Callable[[], object]) -> Iterator[Future[float]]:
    """Calls `work` over and over in another thread. The future then has its calls a second."""
    stop = threading.Event()

    def run() -> float:
        calls, start = 0, time.perf_counter()
        while not stop.is_set():
            work()
            calls += 1
        return calls / (time.perf_counter() - start)

    with ThreadPoolExecutor(1) as pool:
        try:
            yield pool.submit(run)
        finally:
            stop.set()
