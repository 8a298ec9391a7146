from itertools import product

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from catalog.image.steps import Cutout
from tests.image.steps.batches import assert_equally_likely, noise, run, stream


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
