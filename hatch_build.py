"""Compiles the native kernel for a wheel or an editable install.

If that fails, the install goes on without it. CATALOG_KERNEL=1 makes a failure an error, and
CATALOG_KERNEL=0 leaves the kernel out.
"""

import os
import shutil
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from setuptools import Distribution, Extension
from setuptools.errors import BaseError, CCompilerError

_PACKAGE = Path("catalog/core/native")
# Fused multiply-adds would make the resize weights, and so the pixels, depend on the processor.
_FLAGS = ["-std=c11", "-O3", "-ffp-contract=off", "-fvisibility=hidden"]


class KernelHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        choice = os.environ.get("CATALOG_KERNEL")
        if choice == "0":
            return
        try:
            library = _compile(Path(self._scratch.name))
        except (BaseError, CCompilerError) as error:
            if choice == "1":
                raise
            self.app.display_warning(f"Installing without the native kernel: {error}")
            return
        if version == "editable":
            # Named for this Python, since environments with other Pythons may share the checkout.
            target = _PACKAGE / f"_kernel{sysconfig.get_config_var('EXT_SUFFIX')}"
            target.unlink(missing_ok=True)  # Overwriting would crash a program that has it loaded.
            shutil.copy(library, target)
        else:
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data["force_include"][str(library)] = str(_PACKAGE / library.name)
            build_data.update(pure_python=False, tag=f"cp311-abi3-{platform}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()


def _compile(folder: Path) -> Path:
    """Build with setuptools, which knows this Python's compiler and honours CC and CFLAGS."""
    extension = Extension(
        "_kernel",
        sources=sorted(map(str, _PACKAGE.glob("*.c"))),
        libraries=["jpeg", "m"],
        extra_compile_args=_FLAGS,
        py_limited_api=True,
    )
    command: Any = Distribution({"ext_modules": [extension]}).get_command_obj("build_ext")
    command.build_lib = command.build_temp = str(folder)
    command.ensure_finalized()
    command.run()
    return Path(command.get_ext_fullpath(extension.name))
