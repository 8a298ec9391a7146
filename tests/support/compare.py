"""Comparisons of batches and pictures."""

import numpy as np
import torch


def assert_same(actual, expected):
    """Equal bit for bit, through any nesting of dicts and lists."""
    if isinstance(expected, torch.Tensor):
        assert actual.dtype == expected.dtype
        assert torch.equal(actual, expected)
    elif isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for key, value in expected.items():
            assert_same(actual[key], value)
    elif isinstance(expected, list):
        for one, other in zip(actual, expected, strict=True):
            assert_same(one, other)
    else:
        assert actual == expected


def levels_apart(tensor, picture):
    """The mean difference between uint8 `[3, H, W]` pixels and a PIL image."""
    ours, theirs = tensor.permute(1, 2, 0).cpu().numpy(), np.asarray(picture)
    assert ours.shape == theirs.shape
    return np.abs(ours.astype(float) - theirs).mean()


def indices(batches):
    return [index for batch in batches for index in batch["index"].tolist()]
