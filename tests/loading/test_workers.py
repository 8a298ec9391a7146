import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest
import torch

import catalog
from catalog import build_loader
from tests.support.processes import environment

both_kinds = pytest.mark.parametrize("worker_type", ["thread", "process"])


def alive():
    return set(threading.enumerate()) | set(psutil.Process().children())


@both_kinds
def test_no_way_out_of_a_loop_leaves_a_worker_behind(captions, worker_type):
    loader = build_loader(captions, batch_size=2, workers=2, worker_type=worker_type)
    before = alive()
    for _ in loader:
        assert alive() - before
        break
    assert not alive() - before

    with pytest.raises(KeyboardInterrupt):  # noqa: PT012
        for _ in loader:
            raise KeyboardInterrupt
    assert not alive() - before

    with loader:
        held = iter(loader)
        next(held)
    assert not alive() - before

    list(loader)
    assert not alive() - before


@pytest.mark.slow
@both_kinds
def test_epochs_leave_no_descriptor_open(captions, worker_type):
    loader = build_loader(captions, batch_size=9, workers=2, worker_type=worker_type)
    list(loader)
    before = psutil.Process().num_fds()

    for _ in range(5):
        list(loader)

    assert psutil.Process().num_fds() <= before


@both_kinds
def test_a_workers_error_reaches_the_loop_and_ends_the_others(captions, worker_type):
    before = alive()
    with pytest.raises(KeyError, match="absent") as error:
        list(
            build_loader(
                captions, batch_size=2, mapper=lambda r: r["absent"], worker_type=worker_type
            )
        )
    assert error.value is not None
    assert not alive() - before


def test_a_killed_process_is_an_error_and_not_a_hang(captions):
    def die(record):
        os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(catalog.CatalogError, match="mine: a worker process ended with code -9"):
        list(build_loader(captions, batch_size=2, mapper=die, workers=2, worker_type="process"))


def test_a_mapper_that_cannot_be_spawned_is_explained(captions):
    options = {"worker_type": "process", "start_method": "spawn"}
    with pytest.raises(catalog.ConfigError, match="top level"):
        list(build_loader(captions, batch_size=2, mapper=lambda record: record, **options))


def test_prefetching_runs_ahead_but_is_bounded(captions):
    mapped = threading.Semaphore(0)
    loader = build_loader(
        captions, batch_size=1, prefetch=3, mapper=lambda r: mapped.release() or r
    )
    held = iter(loader)
    next(held)
    assert all(mapped.acquire(timeout=60) for _ in range(4))
    assert not mapped.acquire(timeout=0.2)


def test_workers_use_one_torch_thread_each(captions):
    [batch] = build_loader(captions, batch_size=27, mapper=lambda r: {"n": torch.get_num_threads()})
    assert set(batch["n"].tolist()) == {1}


ENDLESS = """
import sys, time, catalog
def slow(record):
    time.sleep(0.05)
    return record
loader = catalog.build_loader(
    "demo_val", batch_size=4, mapper=slow, infinite=True, workers=2, worker_type=sys.argv[1]
)
for batch in loader:
    print(flush=True)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("worker_type", "stop"),
    [
        ("thread", lambda pid: os.killpg(pid, signal.SIGINT)),
        ("process", lambda pid: os.killpg(pid, signal.SIGINT)),
        ("process", lambda pid: os.kill(pid, signal.SIGKILL)),
    ],
)
def test_ctrl_c_or_a_kill_ends_every_process(worker_type, stop):
    with subprocess.Popen(
        [sys.executable, "-c", ENDLESS, worker_type],
        env=environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
        # A test runner in the background ignores SIGINT, and children would inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as program:
        program.stdout.readline()
        assert len(psutil.Process(program.pid).children()) == (2 if worker_type == "process" else 0)
        time.sleep(0.05)
        stop(program.pid)
        # Workers hold these pipes too, so they close only when the last process has ended.
        _, errors = program.communicate(timeout=120)
    assert program.returncode < 0
    assert errors.count(b"Traceback") <= 1
