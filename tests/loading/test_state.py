import json
from itertools import chain, islice

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import catalog
from catalog import build_loader
from tests.support.compare import assert_same, indices
from tests.support.data import photo_rows


def state_after(name, batches, **options):
    loader = build_loader(name, **options)
    list(islice(loader, batches))
    return json.loads(json.dumps(loader.state_dict()))


def resumed(name, state, **options):
    loader = build_loader(name, **options)
    loader.load_state_dict(state)
    return loader


@pytest.mark.parametrize("drop_last", [True, False])
def test_a_resume_at_any_step_equals_the_uninterrupted_run(captions, drop_last):
    options = {"batch_size": 8, "seed": 1, "infinite": True, "drop_last": drop_last}
    whole = list(islice(build_loader(captions, **options), 12))
    for stop in range(10):
        loader = resumed(captions, state_after(captions, stop, **options), **options)
        assert_same(list(islice(loader, 12 - stop)), whole[stop:])


@pytest.mark.parametrize("stop", [1, 3])
def test_a_loop_that_calls_set_epoch_resumes_too(captions, stop):
    def epochs(loader):
        return [batch for e in range(2) for batch in (loader.set_epoch(e) or loader)]

    loader = resumed(captions, state_after(captions, stop, batch_size=9), batch_size=9)
    assert_same(epochs(loader), epochs(build_loader(captions, batch_size=9))[stop:])


def test_a_state_resumes_on_another_world_size(captions):
    whole = list(build_loader(captions, batch_size=6))
    states = [state_after(captions, 2, batch_size=3, rank=r, world_size=2) for r in range(2)]
    assert states[0] == states[1]
    ranks = [resumed(captions, states[0], batch_size=2, rank=r, world_size=3) for r in range(3)]
    for parts, batch in zip(zip(*ranks, strict=True), whole[2:], strict=True):
        assert torch.equal(torch.cat([part["image"] for part in parts]), batch["image"])


def test_resuming_reads_only_the_records_that_follow(captions):
    seen = []
    state = state_after(captions, 0, batch_size=4) | {"epoch": 10**12, "step": 5}
    loader = resumed(captions, state, batch_size=4, mapper=lambda r: seen.append(r) or r)
    assert len(indices(loader)) == len(seen) == 4


def test_the_saved_seed_is_taken_over(captions, tmp_path):
    torch.save(state_after(captions, 2, batch_size=4, seed=7), tmp_path / "state.pt")
    loader = resumed(captions, torch.load(tmp_path / "state.pt", weights_only=True), batch_size=4)
    assert_same(list(loader), list(build_loader(captions, batch_size=4, seed=7))[2:])


@pytest.mark.parametrize(
    ("rows", "options", "change", "reason"),
    [
        (photo_rows(9), {}, {}, '"mine" with 8 records, not 9'),
        (photo_rows(8, first=1), {}, {}, "another fingerprint"),
        (photo_rows(8), {"batch_size": 4}, {}, "was 2 and is now 4"),
        (photo_rows(8), {"shuffle": False}, {}, "shuffle=True"),
        (photo_rows(8), {}, {"version": 99}, "Upgrade"),
        (photo_rows(8), {}, {"step": -1}, "no loader state"),
    ],
)
def test_a_state_that_does_not_fit_is_refused(arrow_dataset, rows, options, change, reason):
    state = state_after(arrow_dataset(photo_rows(8), role="train"), 1, batch_size=2)
    other = arrow_dataset(rows, name="other", role="train")
    with pytest.raises(catalog.StateError, match=f"^other: .*{reason}"):
        resumed(other, state | change, **{"batch_size": 2} | options)


@pytest.mark.parametrize("started", [0, 1])
def test_an_iterator_follows_a_state_that_is_loaded_later(captions, started):
    loader = build_loader(captions, batch_size=4)
    batches = iter(loader)
    list(islice(batches, started))
    loader.load_state_dict(state_after(captions, 3, batch_size=4))
    assert_same(list(batches), list(build_loader(captions, batch_size=4))[3:])


@pytest.mark.slow
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    name=st.sampled_from(["mine", "mixed"]),
    seed=st.integers(),
    drop_last=st.booleans(),
    lives=st.lists(
        st.tuples(st.sampled_from([1, 2, 3]), st.integers(0, 7)), min_size=1, max_size=5
    ),
)
def test_any_series_of_restarts_equals_the_uninterrupted_run(
    captions, name, seed, drop_last, lives
):
    """Each life has its number of ranks, and delivers its number of steps."""
    catalog.register("few", subset={"of": captions, "first": 4})
    catalog.register("mixed", mix={captions: 2, "few": 1})
    options = {"drop_last": drop_last, "infinite": True, "collate": False, "workers": 0}
    options["mapper"] = lambda record, key: {"key": key}
    state, steps = state_after(name, 0, batch_size=6, seed=seed, **options), []

    for ranks, length in lives:
        loaders = [
            resumed(name, state, batch_size=6 // ranks, rank=rank, world_size=ranks, **options)
            for rank in range(ranks)
        ]
        steps += [[*chain(*parts)] for parts in islice(zip(*loaders, strict=True), length)]
        state = json.loads(json.dumps(loaders[-1].state_dict()))

    assert steps == list(islice(build_loader(name, batch_size=6, seed=seed, **options), len(steps)))
