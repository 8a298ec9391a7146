import threading

import pytest

from catalog.core.cancellation import cancellable_sleep
from catalog.parallel.threads import for_each
from tests.support.processes import run_code


@pytest.mark.parametrize("count", [0, 1, 1000])
def test_for_each_runs_every_task_once(count):
    done = []
    for_each(done.append, range(count), threads=4)
    assert sorted(done) == list(range(count))


def test_a_failure_cancels_running_tasks_and_starts_no_more():
    both = threading.Barrier(2, timeout=60)
    started = {}

    def fail_or_sleep(task):
        started[task] = threading.current_thread()
        both.wait()
        if task == 1:
            raise KeyError(task)
        cancellable_sleep(600)

    with pytest.raises(KeyError):
        for_each(fail_or_sleep, range(9), threads=2)

    started[0].join(60)
    assert not started[0].is_alive()
    assert started.keys() == {0, 1}


@pytest.mark.slow
def test_for_each_needs_no_torch_and_prefetch_still_limits_it_afterwards():
    code = """
        import sys
        sys.modules["detectron2"] = None  # Where it is installed, it loads torch.
        from catalog.parallel.threads import for_each, prefetch
        for_each(abs, [1, 2], threads=2)
        print("torch" in sys.modules)
        import torch
        torch.set_num_threads(2)
        print(*prefetch(lambda _: torch.get_num_threads(), [0], threads=1, ahead=1))
        print(torch.get_num_threads())
    """
    assert run_code(code).stdout.split() == ["False", "1", "2"]
