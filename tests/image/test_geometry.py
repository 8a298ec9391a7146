import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision import transforms

from catalog.core.rng import KeyedRng
from catalog.image.geometry import CenterCrop, RandomResizedCrop, window_of
from catalog.image.resize import resize
from tests.support.data import photo

sides = st.integers(1, 300)


@given(sides, sides, st.integers(1, 40), st.integers(0, 9))
def test_center_crop_agrees_with_torchvision_at_any_shape(height, width, size, margin):
    picture = photo(height, (width, height))
    window = window_of(CenterCrop((size, size), size + margin), height, width)
    pixels = resize(np.array(picture), window, "bilinear")
    expected = transforms.CenterCrop(size)(transforms.Resize(size + margin)(picture))
    assert np.abs(pixels.astype(int) - np.asarray(expected)).max() <= 2


@given(sides, sides, st.integers(0, 2**32))
def test_a_random_crop_is_cut_first_and_then_resized(height, width, key):
    picture, crop = photo(key, (width, height)), RandomResizedCrop((24, 32))
    rows, columns = window = window_of(crop, height, width, KeyedRng.of_key(key))
    assert 0 <= rows.start < rows.start + rows.length <= height
    assert 0 <= columns.start < columns.start + columns.length <= width
    box = rows.start, columns.start, rows.length, columns.length
    expected = transforms.functional.resized_crop(picture, *box, (24, 32))
    pixels = resize(np.array(picture), window, "bilinear")
    assert np.abs(pixels.astype(int) - np.asarray(expected)).max() <= 2


@pytest.mark.parametrize(("height", "width"), [(480, 640), (30, 600)])
def test_random_crops_are_distributed_as_torchvisions(height, width):
    torch.manual_seed(0)
    image, crop = torch.empty(3, height, width), RandomResizedCrop((8, 8))
    draw = transforms.RandomResizedCrop.get_params
    theirs = [draw(image, crop.scale, crop.ratio) for _ in range(2000)]
    rng = KeyedRng.of_records(0, 0, np.arange(2000))
    ours = crop.windows(rng, np.full(2000, height), np.full(2000, width))[[0, 5, 1, 6]].T
    deciles = [np.quantile(boxes, [0.1, 0.3, 0.5, 0.7, 0.9], axis=0) for boxes in (ours, theirs)]
    assert deciles[0] == pytest.approx(deciles[1], abs=20)


def released_box(crop, draws, height, width):
    """The rule of the first release, image by image. Saved states rely on it."""
    (least, most), (narrowest, widest) = crop.scale, crop.ratio
    for share, shape in zip(draws[2::2], draws[3::2], strict=True):
        area = height * width * (least + (most - least) * share)
        ratio = narrowest * (widest / narrowest) ** shape
        rows, columns = round((area / ratio) ** 0.5), round((area * ratio) ** 0.5)
        if 0 < rows <= height and 0 < columns <= width:
            top, left = draws[0] * (height - rows + 1), draws[1] * (width - columns + 1)
            return [int(top), int(left), rows, columns]
    rows = max(1, min(height, round(width / narrowest)))
    columns = max(1, min(width, round(height * widest)))
    return [(height - rows) // 2, (width - columns) // 2, rows, columns]


@pytest.mark.parametrize("count", [1, 32, 256, 3000])
@pytest.mark.parametrize("options", [(), ((0.9, 1.0), (0.5, 0.6))], ids=str)
def test_crops_by_column_are_those_of_the_first_release(count, options):
    crop, rng = RandomResizedCrop((8, 8), *options), KeyedRng.of_records(3, 0, np.arange(count))
    sizes = np.random.default_rng(count).integers(1, 700, (count, 2))
    draws = rng.uniform(22).tolist()
    expected = [
        released_box(crop, own, *size) for own, size in zip(draws, sizes.tolist(), strict=True)
    ]
    assert crop.windows(rng, *sizes.T)[[0, 5, 1, 6]].T.tolist() == expected
