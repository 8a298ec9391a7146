"""Lets a command run under torchrun and still print one result."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from catalog.errors import ConfigError


@contextmanager
def joined_ranks() -> Iterator[bool]:
    """Joins the other ranks, if torchrun started any. Yields whether this is the main one.

    Whatever is printed meanwhile goes to stderr, so that stdout holds only the result.
    """
    import torch.distributed as dist

    with _stdout_to_stderr():
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            yield True
            return
        try:
            dist.init_process_group("gloo")  # Only results travel, and they are on the CPU.
        except ValueError as error:
            raise ConfigError(f"{error}. Start ranks with torchrun, or unset WORLD_SIZE.") from None
        try:
            yield dist.get_rank() == 0
        finally:
            dist.destroy_process_group()


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Down to the file descriptor, since gloo greets on stdout from C++."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
