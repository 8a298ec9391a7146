import os

import pytest

from catalog.core import native


@pytest.fixture
def kernel():
    """The native kernel. Under CI=true only CATALOG_KERNEL=0 excuses its absence."""
    if native.kernel is None:
        is_required = os.environ.get("CI") == "true" and os.environ.get("CATALOG_KERNEL") != "0"
        (pytest.fail if is_required else pytest.skip)(f"the native kernel {native.description()}")
    return native.kernel


@pytest.fixture
def without_kernel():
    """Calls a function as if the kernel had not been built."""

    def call(function):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(native, "kernel", None)
            return function()

    return call
