import pytest
import torch
from torchvision.transforms import functional as oracle

from catalog.image.steps import Flip
from tests.image.steps.batches import stream


def test_the_chosen_images_are_mirrored(images):
    mirrored = Flip().draw(stream(len(images)), images.shape[2:])
    expected = [oracle.hflip(x) if yes else x for x, yes in zip(images, mirrored, strict=True)]
    assert 0 < mirrored.sum() < len(images)
    assert torch.equal(Flip().apply(images, mirrored), torch.stack(expected))


@pytest.mark.parametrize(("p", "tolerance"), [(0, 0), (0.2, 0.01), (1, 0)])
def test_images_are_chosen_with_the_given_probability(p, tolerance):
    assert abs(Flip(p).draw(stream(20_000), (8, 8)).mean() - p) <= tolerance
