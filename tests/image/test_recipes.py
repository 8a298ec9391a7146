import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms

import catalog
from catalog.core.rng import KeyedRng
from catalog.image.geometry import CenterCrop, RandomResizedCrop, window_of
from catalog.image.resize import resize
from tests.support.compare import levels_apart
from tests.support.data import encoded, photo

sides = st.integers(1, 300)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "lanczos", "nearest"])
@pytest.mark.parametrize("recipe", ["stretch", "center_crop", "random_resized_crop"])
def test_real_photographs_are_within_one_level_of_pillow(real_data, recipe, interpolation):
    mode = transforms.InterpolationMode(interpolation)
    short = {"stretch": (224, 224), "center_crop": 224, "random_resized_crop": 256}[recipe]
    oracle = transforms.Compose([transforms.Resize(short, mode), transforms.CenterCrop(224)])
    mapper = catalog.build_mapper(
        "coco_captions_val2017", recipe=recipe, interpolation=interpolation
    )
    for record in catalog.get("coco_captions_val2017")[:12]:
        picture = Image.open(record["file_name"]).convert("RGB")
        sample = mapper(record)
        assert (sample["width"], sample["height"]) == picture.size
        assert levels_apart(sample["image"], oracle(picture)) < 1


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


def one_image(arrow_dataset, picture, **options):
    name = arrow_dataset([{"image": encoded(picture, "PNG"), "caption": "x"}], override=True)
    mapper, record = catalog.build_mapper(name, **options), catalog.get(name)[0]
    return lambda key=0: mapper(record, key)["image"]


def test_a_fine_checkerboard_is_reduced_to_grey(arrow_dataset):
    board = Image.fromarray((np.indices((500, 500)).sum(axis=0) % 2 * 255).astype(np.uint8))
    image = one_image(arrow_dataset, board, size=(31, 47))()
    assert image.shape == (3, 31, 47)
    assert 125 <= image.min() <= image.max() <= 130


def test_training_flips_with_the_given_probability_and_evaluation_never(arrow_dataset):
    plain = one_image(arrow_dataset, photo(0), size=8, flip=0.25)()
    draw = one_image(arrow_dataset, photo(0), size=8, flip=0.25, train=True)
    images = [draw(key) for key in range(400)]
    flipped = sum(torch.equal(image, plain.flip(-1)) for image in images)
    assert flipped + sum(torch.equal(image, plain) for image in images) == 400
    assert 70 < flipped < 130
    assert levels_apart(plain, photo(0).resize((8, 8), Image.Resampling.BILINEAR)) < 1


IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@pytest.mark.parametrize(
    ("options", "statistics", "dtype"),
    [
        ({"normalize": True}, IMAGENET, torch.float32),
        ({"normalize": True, "dtype": "bfloat16"}, IMAGENET, torch.bfloat16),
        ({"normalize": (0.5, 0.25), "dtype": torch.float16}, (0.5, 0.25), torch.float16),
        ({"dtype": "float32"}, (0, 1), torch.float32),
    ],
)
def test_normalising_agrees_with_torchvision(arrow_dataset, options, statistics, dtype):
    image = one_image(arrow_dataset, photo(0, (8, 8)), size=8, **options)()
    expected = transforms.Normalize(*statistics)(transforms.ToTensor()(photo(0, (8, 8))))
    torch.testing.assert_close(image, expected.to(dtype))


def test_normalize_true_takes_the_datasets_statistics(arrow_dataset):
    row = {"image": encoded(Image.new("RGB", (4, 4), "white"), "PNG"), "caption": "x"}
    name = arrow_dataset([row], metadata={"mean": [0, 0.5, 1], "std": [0.5] * 3})
    image = catalog.build_mapper(name, normalize=True)(catalog.get(name)[0])["image"]
    assert image[:, 0, 0].tolist() == pytest.approx([2, 1, 0], abs=1e-6)
