"""The real kernel and all around it: on a GPU, or else on the CPU under Triton's interpreter."""

import os
from importlib.util import find_spec

import pytest
import torch

from catalog.loading import decoding


@pytest.fixture(autouse=True)
def device(monkeypatch):
    """Where the kernel runs: "cpu" under the interpreter, which is the default without a GPU."""
    if not (find_spec("triton") and find_spec("torchcodec")):
        pytest.skip("needs the extra gpu")
    if os.environ.get("TRITON_INTERPRET") == "1":
        monkeypatch.setattr(decoding, "_device_obstacles", lambda device: [])
        return "cpu"
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device or TRITON_INTERPRET=1")
    return "cuda"
