"""Runs a function in a real process that lacks disk space or privileges, or is to be killed."""

import ctypes
import faulthandler
import multiprocessing
import resource
import time
from contextlib import contextmanager

import torch

from catalog.core.errors import picklable_error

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
    ours, theirs = _FORK.Pipe()

    def run():
        faulthandler.disable()
        torch.set_num_threads(1)  # OpenMP does not survive a fork.
        restrict()
        try:
            theirs.send(function())
        except BaseException as error:
            theirs.send(picklable_error(error, "in the child"))

    with child(run):
        theirs.close()
        assert ours.poll(300)
        outcome = ours.recv()
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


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
