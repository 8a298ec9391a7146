"""Comparisons of batches and pictures."""

import numpy as np
import torch
from PIL import Image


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


def pillow_window(picture, window, interpolation):
    """Pillow's `[H, W, 3]` pixels for a window of an upright picture."""
    rows, columns = window
    box = columns.start, rows.start, columns.start + columns.length, rows.start + rows.length
    mode = Image.Resampling[interpolation.upper()]
    # One axis at a time, since Pillow may otherwise choose either order.
    whole = picture.convert("RGB").crop(box).resize((columns.resized, rows.length), mode)
    whole = whole.resize((columns.resized, rows.resized), mode)
    return np.asarray(whole)[rows.offset :, columns.offset :][: rows.kept, : columns.kept]


def indices(batches):
    return [index for batch in batches for index in batch["index"].tolist()]
