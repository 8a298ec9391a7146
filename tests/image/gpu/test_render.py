import re
from itertools import islice

import pytest

import catalog
from tests.support.compare import assert_same
from tests.support.gpu import assert_like_the_cpu, awkward_images, register_images

SMALL = {"size": 16, "workers": 1}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"recipe": "center_crop", "interpolation": "bicubic", "normalize": True},
        {"recipe": "random_resized_crop", "normalize": True, "dtype": "float16"},
        {"recipe": "random_resized_crop", "normalize": True, "dtype": "bfloat16"},
    ],
)
def test_awkward_images_in_one_batch_come_out_as_on_the_cpu(arrow_dataset, options):
    name = register_images(arrow_dataset, awkward_images())
    assert_like_the_cpu(name, "cpu", 0.3, batch_size=13, **SMALL, **options)


def test_bad_files_are_replaced_as_on_the_cpu_and_spare_their_batch(arrow_dataset):
    images = awkward_images()[:6]
    images[1] = images[1][:-200]
    images[4] = images[4].replace(b"\xff\xc4\x00\x1f\x00", b"\xff\xc4\x00\x1f\x77")
    name = register_images(arrow_dataset, images)
    assert_like_the_cpu(name, "cpu", 0.3, batch_size=6, max_bad=2, **SMALL)
    with pytest.raises(catalog.BadRecordError, match="max_bad=1"):
        list(catalog.build_loader(name, batch_size=6, max_bad=1, decode="gpu", **SMALL))


def test_decoded_pixels_stay_within_their_budget(arrow_dataset, monkeypatch):
    from catalog.image.gpu import render

    groups, real = [], render.resize_into

    def watched(batch, images, *rest):
        groups.append([image[0].numel() for image in images])
        real(batch, images, *rest)

    monkeypatch.setattr(render, "resize_into", watched)
    monkeypatch.setattr(render, "MOST_DECODED_PIXELS", 6500)
    name = register_images(arrow_dataset, awkward_images())
    assert_like_the_cpu(name, "cpu", 0.3, batch_size=13, shuffle=False, **SMALL)
    assert [len(group) for group in groups] == [2, 2, 2, 2, 1, 1, 1]
    assert max(map(sum, groups)) <= 6500


def test_a_state_resumes_exactly(captions):
    options = {"batch_size": 2, "decode": "gpu", "workers": 0}
    loader = catalog.build_loader(captions, **options)
    next(iter(loader))
    resumed = catalog.build_loader(captions, **options)
    resumed.load_state_dict(loader.state_dict())
    assert_same(list(islice(resumed, 1)), list(islice(loader, 1)))


def test_workers_may_launch_the_kernel_at_once(captions):
    """The interpreter keeps its state in globals, so it shows a launch that is not guarded."""
    options = {"batch_size": 1, "decode": "gpu"}
    alone, together = (catalog.build_loader(captions, workers=n, **options) for n in (0, 4))
    with together:
        assert_same(list(islice(together, 4)), list(islice(alone, 4)))


@pytest.mark.parametrize(
    "message",
    [
        "CUDA error: an illegal memory access was encountered",
        "Failed to decode batch: 5",
        "Failed to decode JPEG (nvjpegDecodeJpegHost): 5",
        "Failed to attach nvjpeg device buffer: 2",
    ],
)
def test_a_fault_of_the_device_is_not_taken_for_bad_files(captions, monkeypatch, message):
    def fail(*arguments, **options):
        raise RuntimeError(message)

    monkeypatch.setattr("catalog.image.gpu.decode.decode_jpeg", fail)
    with pytest.raises(RuntimeError, match=re.escape(message)):
        list(catalog.build_loader(captions, batch_size=4, decode="gpu", max_bad=9, **SMALL))
