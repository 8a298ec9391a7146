"""Makes user code that draws from the global generators reproducible."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def seed_global_generators(key: int) -> None:
    random.seed(key)
    np.random.seed(divmod(key, 2**32))
    # torch keeps only the low 32 bits, and torch.manual_seed would reach the GPUs too.
    torch.default_generator.manual_seed(key)


@contextmanager
def global_generators_restored() -> Iterator[None]:
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
