from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.transforms import functional as oracle

from catalog.core.errors import ConfigError
from catalog.image.steps import Crop, Flip, PadCrop
from tests.image.steps.batches import assert_equally_likely, noise, run, stream

sizes = st.tuples(st.integers(1, 20), st.integers(1, 20))


def assert_pads_and_crops_as_torchvision(step, images, size):
    crops = step.draw(stream(len(images)), images.shape[2:])
    expected = [
        oracle.crop(oracle.pad(image, step.padding), top, left, *size)
        for image, top, left in zip(images, crops.tops, crops.lefts, strict=True)
    ]
    assert torch.equal(step.apply(images, crops), torch.stack(expected))


def test_padded_crops_keep_the_size_by_default(images):
    assert_pads_and_crops_as_torchvision(PadCrop(4), images, images.shape[2:])


@given(size=sizes, kept=sizes, padding=st.integers(0, 6))
def test_padded_crops_of_any_size_match_torchvision(size, kept, padding):
    kept = np.minimum(kept, np.add(size, 2 * padding)).tolist()
    assert_pads_and_crops_as_torchvision(PadCrop(padding, kept), noise(5, size), kept)


@pytest.mark.parametrize(
    ("step", "size", "places"),
    [(PadCrop(4), (32, 32), (9, 9)), (PadCrop(4, 80), (84, 82), (13, 11))],
)
def test_every_place_is_equally_likely(step, size, places):
    crops = step.draw(stream(30_000), size)
    assert_equally_likely(np.stack(crops[:2], axis=1), product(*map(range, places)))


@given(kept=sizes, margins=st.tuples(st.integers(0, 7), st.integers(0, 7)))
def test_the_central_crop_rounds_as_torchvision(kept, margins):
    images = noise(3, np.add(kept, margins))
    assert torch.equal(run(Crop(kept), images, stream(3)), oracle.center_crop(images, kept))


@pytest.mark.parametrize("step", [Crop([8, 11]), PadCrop(1, [13, 8])])
def test_a_crop_larger_than_the_image_is_refused(step):
    with pytest.raises(ConfigError, match=r"cannot cut .* Choose a smaller size"):
        step.draw(stream(1), (10, 10))


def test_the_chosen_images_are_mirrored(images):
    mirrored = Flip().draw(stream(len(images)), images.shape[2:])
    expected = [oracle.hflip(x) if yes else x for x, yes in zip(images, mirrored, strict=True)]
    assert 0 < mirrored.sum() < len(images)
    assert torch.equal(Flip().apply(images, mirrored), torch.stack(expected))


@pytest.mark.parametrize(("p", "tolerance"), [(0, 0), (0.2, 0.01), (1, 0)])
def test_images_are_chosen_with_the_given_probability(p, tolerance):
    assert abs(Flip(p).draw(stream(20_000), (8, 8)).mean() - p) <= tolerance
