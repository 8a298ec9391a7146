"""Checks of the device path, shared by the interpreter's tests and those on a real GPU."""

import pytest
import torch
from PIL import Image

import catalog
from tests.support.compare import assert_same
from tests.support.data import encoded, photo

#: nvJPEG and libjpeg-turbo restore subsampled colour differently, which shows in tiny images.
TINY_IMAGE_LEVELS = 3


def awkward_images():
    """JPEGs in every orientation and coding, and files that only the CPU decodes."""
    images = []
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        images.append(encoded(photo(orientation, (70 + orientation, 41)), exif=exif, quality=95))
    picture = photo(9, (60, 90))
    return [
        *images,
        encoded(picture.convert("L")),
        encoded(picture, progressive=True, subsampling=0),
        encoded(picture, xmp=b'<x tiff:Orientation="6"/>'),
        encoded(picture.convert("CMYK")),
        encoded(picture, "PNG"),
        encoded(picture, keep_rgb=True),
    ]


def register_images(arrow_dataset, images):
    rows = [{"image": image, "caption": f"number {n}"} for n, image in enumerate(images)]
    return arrow_dataset(rows, role="train")


def assert_like_the_cpu(name, device, levels, **options):
    """Everything but the pixels is equal, and each image's are within `levels` on average."""
    ours = list(catalog.build_loader(name, device=device, decode="gpu", **options))
    expected = list(catalog.build_loader(name, device=device, decode="cpu", **options))
    assert expected
    for batch, reference in zip(ours, expected, strict=True):
        image, wanted = batch.pop("image"), reference.pop("image")
        assert (image.dtype, image.shape, image.device) == (
            wanted.dtype,
            wanted.shape,
            wanted.device,
        )
        level = 1 if image.dtype == torch.uint8 else 1 / 255 / 0.225
        distance = (image.float() - wanted.float()).abs().mean(dim=(1, 2, 3)) / level
        assert distance.max().item() == pytest.approx(0, abs=levels)
        assert_same(batch, reference)
