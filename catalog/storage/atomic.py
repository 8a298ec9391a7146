"""Writes files atomically, so that a reader never sees a partly written file."""

import glob
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def write_atomically(path: Path, *, drafts: Path | None = None) -> Iterator[BinaryIO]:
    """Yield a temporary file (a draft), and rename it to `path` if the block succeeds.

    By default the draft lies beside `path`, and earlier drafts of `path` are deleted first. That
    cleans up after killed writers. A writer that is still running then fails at its rename.

    If `drafts` names a folder, the draft goes there, and cleaning up is left to the caller. This
    saves listing the target's folder for each of many files.
    """
    if drafts:
        draft = drafts / f"{secrets.token_hex(16)}.partial"
    else:
        for stale in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
            stale.unlink(missing_ok=True)
        draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
