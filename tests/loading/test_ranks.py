"""Real torchrun processes, with gloo on the loopback interface."""

import json
from pathlib import Path

import pytest

from tests.support.processes import torchrun

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ranks")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    for ranks in (1, 2, 3):
        torchrun(ranks, Path(__file__).with_name("ranks_program.py"), cwd=folder)
    return folder


def reports(folder, ranks, key):
    return [json.loads((folder / f"{r} of {ranks}.json").read_text())[key] for r in range(ranks)]


def global_batches(folder, ranks, key):
    steps = zip(*reports(folder, ranks, key), strict=True)
    return [[record for part in step for record in part] for step in steps]


@pytest.mark.parametrize("ranks", [2, 3])
def test_any_number_of_ranks_gives_the_same_global_batches_and_metrics(folder, ranks):
    assert [*map(len, global_batches(folder, 1, "first"))] == [6, 6, 6]
    assert global_batches(folder, ranks, "first") == global_batches(folder, 1, "first")
    [metrics] = reports(folder, 1, "metrics")
    assert 0 < metrics["recall"]["ir10"] < 100
    assert reports(folder, ranks, "metrics") == [metrics] * ranks


@pytest.mark.slow
def test_two_ranks_resume_on_three(folder):
    assert global_batches(folder, 3, "resumed") == global_batches(folder, 1, "rest")


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_that_start_together_build_a_cache_once(folder, ranks):
    assert reports(folder, ranks, "cached") == [[str(ranks)]] * ranks
    assert len(list(folder.glob(f"built by * of {ranks}"))) == 1


def test_accelerate_does_not_shard_the_loader_again(folder):
    assert reports(folder, 2, "accelerate's ranks") == [2, 2]
    assert global_batches(folder, 2, "accelerated") == global_batches(folder, 1, "first")
