"""How many cores there are to use."""

import math
import os
from pathlib import Path


def usable_cores() -> int:
    """The cores that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
    except (OSError, ValueError):  # There is no cgroup, or its quota is "max" (unlimited).
        return cores or 1
    return min(cores or 1, math.ceil(quota / period))
