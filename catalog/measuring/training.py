"""What a loader costs a real training step that runs beside it."""

import math
import statistics
from dataclasses import dataclass
from itertools import islice

import torch
from torch import nn

from catalog.cores import usable_cores
from catalog.measuring.meter import Batches, clock

_WARM_UP = 3  # Steps in which the workers fill their queue at full speed.


@dataclass(frozen=True)
class Beside:
    """Both are shares of the time that the step takes alone."""

    wait: float
    slow_down: float


class TrainingStep:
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
        """Runs the step, and returns the seconds that it took."""
        start = clock(self._device)
        for _ in range(self._repeats):
            self._optimizer.zero_grad()
            (self._model(self._inputs) - 1).square().mean().backward()
            self._optimizer.step()
        return clock(self._device) - start


def train_beside(batches: Batches, device: torch.device, seconds: float, steps: int) -> Beside:
    """`batches` must outlast the steps, or the loader would be idle during the last ones.

    On the CPU the step gets half of the cores. Steps alone, before and after, are the reference.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, usable_cores() // 2))
    try:
        step = TrainingStep(device, seconds)
        alone = [step() for _ in range(steps // 2)]
        waits, beside = [], []
        asked = clock(device)
        for _ in islice(batches, _WARM_UP + steps):
            waits.append(clock(device) - asked)
            beside.append(step())
            asked = clock(device)
        for _ in range(_WARM_UP):  # A peer's workers may still be filling their queue.
            step()
        reference = statistics.mean(alone + [step() for _ in range(steps // 2)])
    finally:
        torch.set_num_threads(threads)
    wait, slowed = (statistics.mean(times[_WARM_UP:]) / reference for times in (waits, beside))
    return Beside(wait, slowed - 1)
