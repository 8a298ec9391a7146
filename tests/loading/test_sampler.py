from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from catalog.loading.sampler import BatchSampler

shapes = {"size": st.integers(1, 60), "batch_size": st.integers(1, 6), "ranks": st.integers(1, 7)}


def order(size, batch_size, rank=0, ranks=1, *, train=True, drop_last=False):
    return BatchSampler(
        size=size,
        batch_size=batch_size,
        rank=rank,
        world_size=ranks,
        seed=0,
        train=train,
        shuffle=train,
        drop_last=drop_last,
    )


def epoch(order):
    return [order.batch(0, step)[0].tolist() for step in range(order.steps)]


@given(drop_last=st.booleans(), **shapes)
def test_training_ranks_slice_the_batches_of_one_process(size, batch_size, ranks, drop_last):
    parts = [epoch(order(size, batch_size, r, ranks, drop_last=drop_last)) for r in range(ranks)]
    whole = epoch(order(size, batch_size * ranks, drop_last=drop_last))
    joined = [np.concatenate(step).tolist() for step in zip(*parts, strict=True)]
    assert joined == [batch for batch in whole if len(batch) >= ranks]
    assert all(batch for part in parts for batch in part)


@given(**shapes)
def test_evaluation_ranks_get_contiguous_unpadded_slices(size, batch_size, ranks):
    orders = [order(size, batch_size, rank, ranks, train=False) for rank in range(ranks)]
    parts = [[index for batch in epoch(own) for index in batch] for own in orders]
    assert [index for part in parts for index in part] == list(range(size))
    assert max(map(len, parts)) - min(map(len, parts)) <= 1


@given(seed=st.integers(), number=st.integers(0, 10**9), drop_last=st.booleans(), **shapes)
def test_the_ranks_partition_every_epoch(size, batch_size, ranks, seed, number, drop_last):
    first = replace(order(size, batch_size, 0, ranks, drop_last=drop_last), seed=seed)
    seen = [
        index
        for rank in range(ranks)
        for step in range(first.steps)
        for index in replace(first, rank=rank).batch(number, step)[0].tolist()
    ]

    rest = size % (batch_size * ranks)
    assert len(set(seen)) == len(seen) == size - (rest if drop_last or rest < ranks else 0)
    assert set(seen) <= set(range(size))


def test_five_billion_records_on_1024_ranks():
    orders = [order(5_000_000_000, 64, rank, 1024) for rank in range(1024)]
    assert {own.steps for own in orders} == {76_294}
    last = np.concatenate([own.batch(7, 76_293)[0] for own in orders])
    assert len(np.unique(last)) == len(last) == 5_000_000_000 - 76_293 * 65_536
    assert 0 <= last.min() < 2**32 < last.max() < 5_000_000_000
    assert (last == order(5_000_000_000, 65_536).batch(7, 76_293)[0]).all()
