"""Writes files so that a reader sees either all of one or nothing."""

import glob
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def write_atomically(path: Path, *, drafts: Path | None = None) -> Iterator[BinaryIO]:
    """A file that appears at `path` once the block ends.

    Drafts that killed writers left are removed. A writer that still runs thereby fails at its
    end, so two writers can never mix their bytes. A caller that writes many files names a folder
    of `drafts` and tidies that itself, which saves a search of the target's folder for each.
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
