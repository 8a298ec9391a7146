from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from timm.data import random_erasing as oracle

from catalog.image.steps import Cutout, RandomErasing
from catalog.image.steps.base import normal_colors
from tests.image.steps.batches import (
    assert_equally_likely,
    assert_same_distribution,
    noise,
    run,
    stream,
)


def outlines(images):
    """For each image of ones: the area, and the first and last row and column, that were zeroed."""
    erased = (images[:, 0] == 0).numpy()
    lines = erased.any(2), erased.any(1)
    return [erased.sum((1, 2)), *(line[:, ::way].argmax(1) for line in lines for way in (1, -1))]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"p": 0.25}, {"probability": 0.25}),
        ({"p": 1, "count": 3}, {"probability": 1, "max_count": 3}),
        ({"p": 1, "count": [2, 2]}, {"probability": 1, "min_count": 2}),
        (
            {"p": 1, "scale": [0.5, 1], "ratio": [0.2, 2]},  # Most attempts fail.
            {"probability": 1, "min_area": 0.5, "max_area": 1, "min_aspect": 0.2, "max_aspect": 2},
        ),
    ],
)
def test_boxes_are_distributed_as_timms(ours, theirs):
    ones = torch.ones(4000, 3, 14, 22)
    erased = run(RandomErasing(**ours), ones, stream(len(ones)))
    expected = oracle.RandomErasing(**theirs, device="cpu")(ones)
    for measure, reference in zip(outlines(erased), outlines(expected), strict=True):
        assert_same_distribution(measure, reference)


@given(
    size=st.tuples(st.integers(1, 30), st.integers(1, 30)),
    mode=st.sampled_from(["const", "rand", "pixel"]),
)
def test_exactly_the_drawn_boxes_change(size, mode):
    step, images = RandomErasing(0.7, mode, 3), noise(8, size) + 10.0
    rounds, inside = step.draw(stream(8), size), torch.zeros(images.shape, dtype=torch.bool)
    for boxes in rounds:
        for image, top, left, height, width in zip(inside, *boxes[:4], strict=True):
            image[:, top : top + height, left : left + width] = True
    erased = step.apply(images, rounds)
    assert torch.equal(erased != images, inside)
    assert torch.equal(erased == 0, inside & (mode == "const"))


def test_rand_gives_each_box_and_channel_one_normal_value():
    erased = run(RandomErasing(1, "rand", [2, 2]), torch.full((1500, 3, 16, 16), 9.0), stream(1500))
    colors = [image[image != 9].unique() for image in erased]
    assert {len(values) for values in colors} <= {3, 5, 6}  # One box may hide the other.
    assert np.mean([len(values) == 6 for values in colors]) > 0.9
    assert_same_distribution(torch.cat(colors), np.random.normal(size=9000))


def test_pixel_noise_is_normal_and_unrelated_between_neighbours_channels_and_images():
    step = RandomErasing(1, "pixel", scale=[0.25, 0.25], ratio=[1, 1])
    erased = run(step, torch.full((20, 3, 64, 64), 9.0), stream(20))
    values = erased[erased != 9].view(20, 3, 32, 32)
    assert_same_distribution(values, np.random.normal(size=60_000))
    for axis in range(4):
        assert (values * values.roll(1, axis)).mean().abs() < 0.02


def test_the_hash_on_the_device_is_that_of_the_stream():
    rng, count = stream(50), 40
    keys = torch.from_numpy(rng.keys.view(np.int64)).repeat_interleave(count)
    red = normal_colors(keys, torch.arange(count).repeat(50))[0]
    ranks = (torch.special.ndtr(red.double()) * 2**16).long()
    assert ranks.tolist() == rng.integers(2**16, count).ravel().tolist()


@given(size=st.tuples(st.integers(1, 20), st.integers(1, 20)), length=st.integers(0, 45))
def test_a_square_of_the_exact_length_is_zeroed_and_clipped(size, length):
    images = noise(8, size) - 300.0
    squares, expected = Cutout(length).draw(stream(8), size), images.clone()
    for image, top, left in zip(expected, *squares, strict=True):
        image[:, max(top, 0) : top + length, max(left, 0) : left + length] = 0
    assert torch.equal(Cutout(length).apply(images, squares), expected)


def test_the_square_starts_half_a_length_before_any_pixel():
    corners = np.stack(Cutout(5).draw(stream(20_000), (6, 9)), axis=1)
    assert_equally_likely(corners + 2, product(range(6), range(9)))


def test_whatever_was_there_becomes_plain_zero():
    images = torch.tensor([-1, torch.nan, torch.inf]).view(1, 3, 1, 1)
    assert not run(Cutout(1), images, stream(1)).view(torch.int32).any()
