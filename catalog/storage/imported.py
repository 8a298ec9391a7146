"""Keeps data that comes from a slow import, such as open_clip's class names, in the cache."""

import inspect
import json
import os
import subprocess
import sys
from collections.abc import Callable
from functools import cache, wraps
from importlib.metadata import version
from typing import BinaryIO, TypeVar, cast

from catalog.core.errors import CatalogError, DataError
from catalog.storage.cache import CacheLabel, cache_path, cached_file

T = TypeVar("T")

# Prints the result last, since imports may print too. `_exit` skips torch's slow shutdown.
_CALL = """
import json, os, pkgutil, sys
result = pkgutil.resolve_name(sys.argv[1]).__wrapped__()
print("\\n" + json.dumps(result), flush=True)
os._exit(0)
"""


def cached_import(*packages: str) -> Callable[[Callable[[], T]], Callable[[], T]]:
    """Decorate a module-level function that imports `packages` and returns JSON data from them.

    The first call runs the function in a new interpreter, so that the caller does not load
    torch. The result stays in the cache until the function or a package's version changes. If the
    cache cannot be written, every process runs the function once.

    Args:
        packages: The names under which pip installs them, such as "open_clip_torch".
    """

    def decorate(function: Callable[[], T]) -> Callable[[], T]:
        @wraps(function)
        def load() -> T:
            return cast(T, _load(function, packages))

        return load

    return decorate


@cache
def _load(function: Callable[[], object], packages: tuple[str, ...]) -> object:
    name = f"{function.__module__}:{function.__name__}"
    subject = " and ".join(packages)
    key = [inspect.getsource(function), *map(version, packages)]

    def write(file: BinaryIO) -> None:
        file.write(_call_in_subprocess(name, subject))

    try:
        path = cached_file(
            cache_path("imports", key, ".json"), write, CacheLabel("derived", subject)
        )
        return json.loads(path.read_bytes())
    except DataError:  # The cache cannot be written.
        return json.loads(_call_in_subprocess(name, subject))


def _call_in_subprocess(name: str, subject: str) -> bytes:
    child = subprocess.run(
        [sys.executable, "-P", "-c", _CALL, name],
        # With -P and this variable, the child finds exactly the modules that this process would.
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    if child.returncode:
        lines = child.stderr.decode(errors="replace").strip().splitlines()
        reason = lines[-1] if lines else f"exit status {child.returncode}"
        raise CatalogError(f"cannot import {subject}: {reason}. Reinstall {subject}.")
    return child.stdout.splitlines()[-1]
