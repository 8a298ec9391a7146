import operator
import os
from functools import partial
from itertools import count

import psutil
import pytest

from catalog.core.errors import CatalogError, ConfigError
from catalog.core.validation import require_count
from catalog.parallel.process_pool import parallel_map


def test_results_keep_the_order_of_the_tasks():
    assert list(parallel_map(operator.neg, range(9), 2)) == [-n for n in range(9)]
    assert list(parallel_map(operator.neg, [], 2)) == []


def test_tasks_are_read_as_needed_and_closing_ends_the_processes():
    numbers = count()
    results = parallel_map(operator.call, (os.getpid for _ in numbers), 2)

    ids = {next(results) for _ in range(4)}
    results.close()

    assert len(ids - {os.getpid()}) == 2
    assert next(numbers) == 6
    assert not any(map(psutil.pid_exists, ids))


def test_our_errors_reach_the_caller():
    with pytest.raises(ConfigError, match="not -1"):
        list(parallel_map(partial(require_count, "n", least=0), [1, -1], 2))


def test_a_process_that_dies_is_an_error_and_no_hang():
    with pytest.raises(CatalogError, match="ended with code 3"):
        list(parallel_map(os._exit, [3, 3, 3], 2))
