import random
from itertools import islice

import numpy as np
import pytest
import torch
from torchvision import transforms

from catalog import CatalogError, build_loader
from tests.support.compare import assert_same, indices


@pytest.mark.slow
@pytest.mark.parametrize(
    "workers",
    [
        {"workers": 1, "prefetch": 1},
        {"workers": 5},
        {"workers": 3, "worker_type": "process"},
        {"workers": 1, "worker_type": "process", "start_method": "spawn"},
    ],
)
def test_the_same_seed_gives_the_same_bits_for_any_workers(captions, workers):
    options = {"batch_size": 4, "seed": 3, "normalize": True, "dtype": "bfloat16"}
    expected = list(build_loader(captions, workers=0, **options))
    assert_same(list(build_loader(captions, **workers, **options)), expected)


def test_each_epoch_and_seed_has_its_own_order_and_crops(captions):
    loader = build_loader(captions, batch_size=27)
    batches = [*loader, *loader, *build_loader(captions, batch_size=27, seed=1)]
    assert all(sorted(indices([batch])) == list(range(27)) for batch in batches)
    assert len({tuple(indices([batch])) for batch in batches}) == 3
    assert len({b["image"][b["index"].argmin()].numpy().tobytes() for b in batches}) == 3
    loader.set_epoch(1)
    assert_same(list(loader), batches[1:2])


def test_loading_leaves_global_state_alone(captions):
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    list(build_loader(captions, batch_size=4))
    list(build_loader(captions, batch_size=4, mapper=jitter, workers=0, worker_type="process"))
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize(
    ("options", "sizes", "in_order"),
    [
        ({}, [10, 10], False),
        ({"drop_last": False}, [10, 10, 7], False),
        ({"shuffle": False}, [10, 10], True),
        ({"train": False}, [10, 10, 7], True),
        ({"train": False, "drop_last": True, "shuffle": True}, [10, 10], False),
    ],
)
def test_train_sets_the_defaults_of_shuffle_and_drop_last(captions, options, sizes, in_order):
    loader = build_loader(captions, batch_size=10, **options)
    batches = list(loader)
    assert [len(batch["image"]) for batch in batches] == sizes
    assert len(loader) == len(sizes)
    assert (indices(batches) == list(range(sum(sizes)))) == in_order


def test_after_a_break_training_goes_on_and_evaluation_starts_again(captions):
    for train, start in ((True, 2), (False, 0)):
        whole = list(build_loader(captions, batch_size=4, train=train))
        loader = build_loader(captions, batch_size=4, train=train)
        list(islice(loader, 2))
        assert_same(list(loader), whole[start:])


def test_infinite_runs_on_through_the_epochs(captions):
    finite = build_loader(captions, batch_size=9)
    epochs = [*finite, *finite, *finite]
    assert_same(list(islice(build_loader(captions, batch_size=9, infinite=True), 9)), epochs)
    counted = build_loader(captions, batch_size=9)
    assert_same([batch for _ in range(3) for batch in islice(counted, len(counted))], epochs)


def test_a_rank_without_records_gets_no_batch(captions):
    options = {"batch_size": 1, "train": False, "rank": 30, "world_size": 31}
    assert list(build_loader(captions, infinite=True, **options)) == []


def test_collate_false_yields_detectron2s_lists_of_dicts(captions):
    loader = build_loader(captions, batch_size=4, collate=False)
    for samples, batch in zip(loader, build_loader(captions, batch_size=4), strict=True):
        assert samples[0].items() >= loader.dataset[samples[0]["index"]].items()
        assert_same(loader.mapper.collate(samples), batch)


@pytest.mark.parametrize("options", [{}, {"worker_type": "process"}, {"normalize": True}])
def test_every_tensor_arrives_on_the_device(captions, options):
    batch = next(iter(build_loader(captions, batch_size=4, device="meta", **options)))
    [sample, *_] = next(iter(build_loader(captions, batch_size=4, device="meta", collate=False)))
    for own in (batch, sample):
        tensors = [v for v in (*own.values(), *own["tokens"].values()) if torch.is_tensor(v)]
        assert {tensor.device.type for tensor in tensors} == {"meta"}


def jitter(record):
    return {"draws": torch.tensor([random.random(), np.random.rand(), torch.rand(())])}


@pytest.mark.parametrize("code", [{"mapper": jitter}, {"transform": transforms.RandomCrop(16)}])
def test_random_user_code_is_reproducible_with_processes(captions, code):
    def run(workers):
        loader = build_loader(
            captions, batch_size=9, workers=workers, worker_type="process", **code
        )
        return list(loader)

    assert_same(run(1), run(3))
    assert_same(run(0), run(2))


def test_each_record_seeds_user_code_differently(captions):
    [batch] = build_loader(captions, batch_size=27, mapper=jitter, worker_type="process")
    assert len(batch["draws"].unique()) == 81


def test_a_loop_that_was_taken_over_raises_rather_than_ending_early(captions):
    loader = build_loader(captions, batch_size=2)
    with pytest.raises(CatalogError, match="second loader"):  # noqa: PT012
        for _ in loader:
            next(iter(loader))


def test_epoch_is_that_of_the_running_loop_or_else_of_the_next(captions):
    loader = build_loader(captions, batch_size=9)
    assert [loader.epoch for _ in islice(loader, 3)] == [0, 0, 0]
    resumed = build_loader(captions, batch_size=9)
    resumed.load_state_dict(loader.state_dict())
    assert loader.epoch == resumed.epoch == 1


def test_any_plausible_output_is_collated_and_moved(captions):
    def mapper(record, key):
        pair = torch.return_types.max((torch.ones(1), torch.ones(1)))
        arrays = {"flipped": np.eye(2)[:, ::-1], "words": np.array(["a"])}
        return arrays | {"key": key | 2**63, "mixed": ["x", torch.ones(1)], "pair": pair}

    batch = next(iter(build_loader(captions, batch_size=2, mapper=mapper, device="meta")))
    assert (batch["flipped"].shape, len(batch["words"]), len(batch["key"])) == ((2, 2, 2), 2, 2)
    assert batch["mixed"][0][1].is_meta
    assert batch["pair"][0].values.is_meta


def test_a_batch_moves_whole_before_it_is_split(captions, monkeypatch):
    copies, real = [], torch.Tensor.to
    monkeypatch.setattr(torch.Tensor, "to", lambda t, *a, **k: copies.append(t) or real(t, *a, **k))
    loader = build_loader(captions, batch_size=20, device="meta", collate=False)

    [samples] = loader

    assert [len(tensor) for tensor in copies] == [20] * 3  # The images, the ids and their mask.
    assert all(sample["tokens"]["input_ids"].is_meta for sample in samples)
