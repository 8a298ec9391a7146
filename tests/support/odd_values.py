"""Values of every kind and size, for places that expect something else."""

import numpy as np
import torch

#: What YAML and JSON can hold.
PLAIN = [
    *(None, True, False, 0, 1, -1, 3, 10**6, 2**63, 10**400),
    *(0.5, -0.5, 1e-320, 1e300, float("inf"), float("nan")),
    *("", "a", "1", "\ud800", b"ab", {}, {"a": 1}, {1: 2}),
    *([], [1], [None], ["a", "b"], [0, 1], [2, 1], [0.5, 2.0], [-1, 9], [1, 10**400]),
    *([1e-320, 1e300], [1, float("inf")], [0.1] * 3, [0.1] * 5),
    *([[1], [2]], [[1], [2, 3]], [{}, {}]),
]
ARRAYS = [
    *(np.array(1), np.zeros(0), np.arange(2), np.ones((2, 2)), np.array(["a", "b"])),
    *(np.array([{}, {}]), np.ones((2, 2), complex), np.full((2, 2), 1e308), np.float32(0.5)),
    *(torch.tensor(1), torch.zeros(0), torch.arange(2), torch.ones(2, 2), torch.ones(2, 1, 2)),
    *(torch.ones(2, 2, dtype=torch.bool), [torch.ones(2), 1], [torch.ones(2), torch.ones(3)]),
]
ODD_VALUES = [*PLAIN, *ARRAYS, object(), {1, 2}, len]
