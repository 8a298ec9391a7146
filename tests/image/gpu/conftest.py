"""The real kernel and all around it, on CPU tensors under Triton's interpreter."""

import os
from importlib.util import find_spec

import pytest

from catalog.loading import decoding


@pytest.fixture(autouse=True)
def _cpu_as_device(monkeypatch):
    if not (find_spec("triton") and find_spec("torchcodec")):
        pytest.skip("needs the extra gpu")
    if os.environ.get("TRITON_INTERPRET") != "1":
        pytest.skip("needs TRITON_INTERPRET=1, which is the default only without a GPU")
    monkeypatch.setattr(decoding, "_device_obstacles", lambda device: [])
