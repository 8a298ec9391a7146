import multiprocessing
import operator
import os
import signal
import subprocess
import sys
import time
from functools import partial
from itertools import count

import psutil
import pytest

from catalog.core.errors import CatalogError, ConfigError
from catalog.core.validation import require_count
from catalog.parallel.process_pool import parallel_map
from tests.support.forks import disk_full_after, outcome_in_child
from tests.support.processes import environment, run, run_code


def test_results_keep_the_order_of_the_tasks():
    assert list(parallel_map(operator.neg, range(9), 2)) == [-n for n in range(9)]
    assert list(parallel_map(operator.neg, [], 2)) == []


def test_tasks_are_read_as_needed_and_closing_ends_the_processes():
    numbers = count()
    results = parallel_map(operator.call, (os.getpid for _ in numbers), 2)

    ids = {next(results) for _ in range(4)} | {p.pid for p in multiprocessing.active_children()}
    results.close()

    assert os.getpid() not in ids
    assert len(ids) == 2
    assert next(numbers) == 6
    assert not any(map(psutil.pid_exists, ids))


def test_our_errors_reach_the_caller():
    with pytest.raises(ConfigError, match="not -1"):
        list(parallel_map(partial(require_count, "n", least=0), [1, -1], 2))


def test_a_process_that_dies_is_an_error_and_no_hang():
    with pytest.raises(CatalogError, match="ended with code 3"):
        list(parallel_map(os._exit, [3, 3, 3], 2))


@pytest.mark.slow
def test_a_worker_that_dies_while_it_hands_over_a_large_result_causes_no_hang(tmp_path):
    (tmp_path / "dying.py").write_text(
        "import signal\n"
        "class Alarm:\n"
        "    def __reduce__(self):\n"
        "        signal.setitimer(signal.ITIMER_REAL, 0.02)\n"  # Its signal ends the process.
        "        return int, ()\n"
        "def make(size):\n"
        "    return [bytes(size), Alarm()]\n"
    )
    code = """
        import itertools, dying
        from catalog.parallel.process_pool import parallel_map
        for _ in parallel_map(dying.make, itertools.repeat(10**8), 2):
            pass
    """
    result = run_code(code, check=False, timeout=120, PYTHONPATH=tmp_path)
    assert f"ended with code -{signal.SIGALRM:d}" in result.stderr


def test_closing_does_not_wait_for_running_tasks():
    results = parallel_map(operator.call, [os.getpid, *[partial(time.sleep, 600)] * 2], 2)
    next(results)
    start = time.monotonic()
    results.close()
    assert time.monotonic() - start < 60
    assert not multiprocessing.active_children()


def runs_serially():
    return set(parallel_map(operator.call, [os.getpid] * 3, 2)) == {os.getpid()}


def test_a_daemonic_process_maps_serially():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(runs_serially)


def test_a_process_that_cannot_make_semaphores_maps_serially():
    assert outcome_in_child(runs_serially, disk_full_after(0))


@pytest.mark.slow
def test_the_working_directory_is_not_imported_and_growing_memory_restarts_no_worker(tmp_path):
    (tmp_path / "data").mkdir()
    for module in ("loky", "multiprocessing", "signal", "random"):
        (tmp_path / f"data/{module}.py").write_text("print('data ran'); raise SystemExit")
    (tmp_path / "growing.py").write_text(
        "import time\n"
        "kept = []\n"
        "def grow(size):\n"
        "    kept.append(b'x' * size)\n"
        "    time.sleep(1.1)\n"  # loky looks at a worker's memory once a second.
    )
    (tmp_path / "script.py").write_text(
        "import os, growing\n"
        "from catalog.parallel.process_pool import parallel_map\n"
        "print(len(list(parallel_map(growing.grow, [0, 0, 4 * 10**8, 0, 0, 0], 2))))\n"
        "print(os.environ.get('PYTHONSAFEPATH'))\n"
    )
    result = run(tmp_path / "script.py", cwd=tmp_path / "data")
    assert (result.stdout, result.stderr) == ("6\nNone\n", "")


BUSY = """
import signal
from catalog.parallel.process_pool import parallel_map
signal.signal(signal.SIGINT, signal.default_int_handler)
list(parallel_map(exec, ["import os, time; os.write(1, b'.'); time.sleep(600)"] * 2, 2))
"""


@pytest.mark.parametrize(("send", "stop"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGKILL)])
def test_ctrl_c_or_a_kill_ends_every_process(send, stop, tmp_path):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True}
    arguments = [sys.executable, "-c", BUSY]
    with subprocess.Popen(arguments, env=environment(TMPDIR=tmp_path), **options) as program:
        assert program.stdout.read(2) == b".."
        send(program.pid, stop)
        # Workers and trackers hold these pipes too, so they close when the last one has ended.
        _, errors = program.communicate(timeout=120)
    assert program.returncode == -stop
    assert errors.count(b"Traceback") <= 1
    assert not list(tmp_path.glob("catalog-*"))
