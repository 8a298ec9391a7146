"""Batches, streams and comparisons for the tests of steps."""

import numpy as np
import torch
from PIL import Image

from catalog.core.rng import KeyedRng
from tests.support.data import photo


def stream(count, seed=0):
    return KeyedRng.of_records(seed, 0, range(count))


def batch_of(pictures):
    pixels = np.stack([np.asarray(picture) for picture in pictures])
    return torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous()


def pictures_of(images):
    return [Image.fromarray(image.permute(1, 2, 0).numpy()) for image in images]


def noise(count, size, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).integers(0, 256, (count, 3, *size), "u1"))


def made_up(size=(37, 50)):
    """Smooth pictures, a dull one, noise, one with a flat channel, and three flat ones."""
    smooth = batch_of(photo(seed, size[::-1]) for seed in range(5))
    smooth[3] = smooth[3] // 4 + 90
    smooth[4, 1] = 77
    flat = torch.tensor([0, 131, 255], dtype=torch.uint8).view(3, 1, 1, 1).expand(3, 3, *size)
    return torch.cat([smooth, noise(1, size), flat])


def run(step, images, rng):
    return step.apply(images, step.draw(rng, tuple(images.shape[2:])))


def levels_between(ours, theirs):
    assert ours.shape == theirs.shape
    assert ours.dtype == theirs.dtype == torch.uint8
    return (ours.float() - theirs.float()).abs()


def assert_same_distribution(ours, theirs):
    """Kolmogorov and Smirnov's test of two samples, at a level of one in ten thousand."""
    ours, theirs = (np.sort(np.ravel(sample).astype(float).round(9)) for sample in (ours, theirs))
    points = np.concatenate([ours, theirs])
    shares = [np.searchsorted(sample, points, "right") / len(sample) for sample in (ours, theirs)]
    assert np.abs(shares[0] - shares[1]).max() < 2.23 * np.sqrt(1 / len(ours) + 1 / len(theirs))


def assert_equally_likely(values, outcomes):
    """Each outcome occurs, within five deviations of its share, and nothing else does."""
    found, counts = np.unique(values, axis=0, return_counts=True)
    assert found.tolist() == [np.asarray(outcome).tolist() for outcome in outcomes]
    assert np.abs(counts - counts.mean()).max() < 5 * np.sqrt(counts.mean())
