import numpy as np
import pytest
import torch

from catalog.image.steps import Lighting
from tests.image.steps.batches import assert_same_distribution, run, stream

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


def test_zero_strength_changes_nothing(images):
    assert torch.equal(run(Lighting(0), images, stream(len(images))), images)
