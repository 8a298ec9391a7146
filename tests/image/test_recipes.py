import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms

import catalog
from tests.support.compare import levels_apart
from tests.support.data import encoded, photo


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
