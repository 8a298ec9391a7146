from itertools import permutations

import numpy as np
import pytest
import torch
from torchvision import transforms
from torchvision.transforms import functional as oracle

from catalog.image.steps import ColorJitter, Lighting
from tests.image.steps.batches import (
    assert_equally_likely,
    assert_same_distribution,
    batch_of,
    levels_between,
    noise,
    pictures_of,
    run,
    stream,
)

OPTIONS = ["brightness", "contrast", "saturation", "hue"]


def replay(image, choices, amounts):
    for choice, amount in zip(choices, amounts, strict=True):
        if choice >= 0:
            image = getattr(oracle, f"adjust_{OPTIONS[choice]}")(image, float(amount))
    return image


@pytest.mark.parametrize("spread", [0.4, 2.5])
def test_without_hue_the_pixels_are_those_of_torchvision_on_pillow(images, spread):
    step = ColorJitter(spread, spread, spread)
    plan = step.draw(stream(len(images)), images.shape[2:])
    expected = batch_of(map(replay, pictures_of(images), *plan))
    assert torch.equal(step.apply(images, plan), expected)


@pytest.mark.parametrize("turn", [-0.5, -0.31, -0.02, 0.1, 1 / 3, 0.5])
def test_hue_is_the_exact_result_rounded(images, turn):
    images = torch.cat([images[:3], noise(1, images.shape[2:])])
    exact = oracle.adjust_hue(images.double() / 255, turn) * 255
    assert (run(ColorJitter(hue=(turn, turn)), images, stream(4)) - exact).abs().max() <= 0.501


def test_all_four_stay_near_torchvision_on_tensors(images):
    """It truncates hue and grey levels that we round, and later factors enlarge the gap."""
    step = ColorJitter(0.4, 0.4, 0.4, 0.2)
    plan = step.draw(stream(len(images)), images.shape[2:])
    apart = levels_between(step.apply(images, plan), torch.stack([*map(replay, images, *plan)]))
    assert apart.max() <= 6
    assert apart.mean() < 0.5


def test_amounts_are_distributed_as_torchvisions():
    options = {"brightness": 1.5, "contrast": (0.7, 1.1), "saturation": 0.4, "hue": 0.2}
    choices, amounts = ColorJitter(**options).draw(stream(3000), (8, 8))
    jitter = transforms.ColorJitter(**options)
    ranges = [getattr(jitter, option) for option in OPTIONS]
    theirs = np.array([jitter.get_params(*ranges)[1:] for _ in range(3000)])
    for choice in range(4):
        assert_same_distribution(amounts[choices == choice], theirs[:, choice])


def test_every_order_is_equally_likely():
    choices, _ = ColorJitter(0.1, 0.1, 0.1, 0.1).draw(stream(10_000), (8, 8))
    assert_equally_likely(choices, permutations(range(4)))


@pytest.mark.parametrize("step", [ColorJitter(), Lighting(0)])
def test_zero_strength_changes_nothing(images, step):
    assert torch.equal(run(step, images, stream(len(images))), images)


EIGENVALUES = [0.2175, 0.0188, 0.0045]
EIGENVECTORS = [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]]


@pytest.mark.parametrize("std", [0.1, 2, 50])
def test_the_offset_is_added_rounded_and_clipped(images, std):
    offsets = Lighting(std).draw(stream(len(images)), images.shape[2:])
    expected = (images + torch.from_numpy(offsets)[..., None, None]).round().clamp(0, 255)
    assert torch.equal(Lighting(std).apply(images, offsets), expected.to(torch.uint8))


def test_offsets_are_independent_normal_multiples_of_the_principal_components():
    offsets = Lighting(0.1).draw(stream(20_000), (8, 8))
    weights = np.linalg.solve(EIGENVECTORS, offsets.T / 255) / np.array(EIGENVALUES)[:, None]
    for component in weights:
        assert_same_distribution(component, np.random.normal(0, 0.1, 20_000))
    assert np.abs(np.corrcoef(weights) - np.eye(3)).max() < 0.03
