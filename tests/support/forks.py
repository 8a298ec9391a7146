"""Runs a function in a fork that lacks memory, disk space or privileges, or is killed."""

import ctypes
import faulthandler
import gc
import multiprocessing
import os
import resource
import time
from contextlib import contextmanager

import psutil

from catalog.core.errors import picklable_error

MEMORY = 512 << 20
_CPU_SECONDS = 20
_FORK = multiprocessing.get_context("fork")


def without_privileges():
    """Makes permission bits count for root too."""
    version_3, nothing = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert ctypes.CDLL(None).capset(version_3, nothing) == 0


def disk_full_after(size):
    """Each file's writes fail past `size` bytes, in the same calls as on a full disk."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def outcome_in_child(function, restrict=lambda: None):
    """What `function` returns; what it raises is raised here."""
    outcome = _outcome(function, restrict)
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


def capped(function, **variables):
    """What `function` returns or raises with little memory and CPU time, and these variables."""

    def restrict():
        os.environ.update({name: str(value) for name, value in variables.items()})
        gc.freeze()  # A collection would copy all of the parent's pages.
        memory = psutil.Process().memory_info().data + MEMORY
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
        resource.setrlimit(resource.RLIMIT_CPU, (_CPU_SECONDS, _CPU_SECONDS))

    return _outcome(function, restrict)


def assert_refused(outcome, kind, *fragments):
    assert isinstance(outcome, kind), repr(outcome)[:300]
    assert len(str(outcome)) < 1000
    for fragment in fragments:
        assert str(fragment) in str(outcome)


def _outcome(function, restrict):
    import torch  # Not at the top, so that scripts can import `without_privileges` quickly.

    ours, theirs = _FORK.Pipe()

    def run():
        faulthandler.disable()
        # The thread pools of OpenMP and tokenizers do not survive a fork.
        torch.set_num_threads(1)
        os.environ["TOKENIZERS_PARALLELISM"] = "false"
        restrict()
        try:
            theirs.send(function())
        except BaseException as error:
            theirs.send(picklable_error(error, "in the child"))

    with child(run):
        theirs.close()
        assert ours.poll(300), "the process hangs"
        return ours.recv()  # An EOFError, if a crash or the cap on time has ended it.


@contextmanager
def child(function):
    """Leaving the block is a `kill -9`."""
    process = _FORK.Process(target=function)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)
