"""Each of RandAugment's operations against timm's, with the same magnitude and sign."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from timm.data import auto_augment as oracle

from catalog.image.steps.rand_augment import OPERATIONS, WarpOp
from catalog.image.steps.warp import Sampling
from tests.image.steps.batches import batch_of, levels_between, made_up, noise, pictures_of

FILL = (124, 116, 104)
MOVES = [name for name, operation in OPERATIONS.items() if isinstance(operation, WarpOp)]
SLIDES = [name for name in MOVES if name != "Rotate"]
#: In levels, at the worst pixel. Every other change of colour is exact.
TOLERANCES = {"AutoContrast": 1, "GaussianBlur": 2}
MAGNITUDES = [9.0, 0.0, 3.3, 10.0, 6.17, 17.0, 8.62, 1.0, 5.0]


def apart(name, images, magnitudes, sign, interpolation="bilinear"):
    """Each image has a magnitude of its own."""
    operation, magnitudes = OPERATIONS[name], np.resize(magnitudes, len(images))
    arguments = operation.scale(magnitudes / 10, np.full(len(images), sign))
    if isinstance(operation, WarpOp):
        ours = operation.warp(images, arguments, Sampling(interpolation, FILL))
    else:
        ours = operation.kernel(images, arguments)

    resampling = Image.Resampling[interpolation.upper()]
    options = {"img_mean": FILL, "interpolation": resampling, "magnitude_max": 100}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(oracle, "_randomly_negate", lambda value: sign * value)
        theirs = batch_of(
            oracle.AugmentOp(name, 1, float(magnitude), options)(picture)
            for picture, magnitude in zip(pictures_of(images), magnitudes, strict=True)
        )
    return levels_between(ours, theirs)


def each_way(name, images, interpolation="bilinear"):
    both = (1, MAGNITUDES), (-1, MAGNITUDES[::-1])
    return torch.cat([apart(name, images, sizes, sign, interpolation) for sign, sizes in both])


@pytest.mark.parametrize("name", [name for name in OPERATIONS if name not in MOVES])
def test_changes_of_colour_match_timm(name, images):
    assert each_way(name, images).max() <= TOLERANCES.get(name, 0)


@pytest.mark.parametrize("name", SLIDES)
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_shears_and_translations_are_within_a_level_of_timm(name, interpolation, images):
    levels = each_way(name, images, interpolation)
    assert levels.max() <= 1
    assert levels.mean() < 0.05


def test_bilinear_rotation_is_within_a_level_of_timm(images):
    levels = each_way("Rotate", images)
    assert levels.max() <= 1
    assert levels.mean() < 0.01


def test_bicubic_rotation_is_near_timm_though_its_cubic_differs(images):
    levels = each_way("Rotate", images, "bicubic")
    assert levels.max() <= 24
    assert levels.mean() < 0.7


@pytest.mark.parametrize("name", MOVES)
def test_nearest_picks_the_same_pixels_but_for_near_ties(name, images):
    assert (each_way(name, images, "nearest") > 0).float().mean() < 0.005


@pytest.mark.parametrize("name", MOVES)
@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
def test_moving_a_flat_picture_leaves_only_its_level_and_the_fill(name, interpolation):
    flat = made_up()[-3:]
    moved = OPERATIONS[name].warp(flat, np.full(3, 0.237), Sampling(interpolation, (7, 7, 7)))
    assert ((moved == flat) | (moved == 7)).all()


@pytest.mark.parametrize("name", OPERATIONS)
@given(size=st.tuples(st.integers(1, 24), st.integers(1, 24)), seed=st.integers(0, 999))
def test_tiny_images_and_huge_magnitudes_match_timm(name, size, seed):
    magnitudes = np.random.default_rng(seed).uniform(0, 30, 2)
    levels = apart(name, noise(2, size, seed), magnitudes, (-1) ** seed)
    assert levels.max() <= TOLERANCES.get(name, 1 if name in MOVES else 0)
