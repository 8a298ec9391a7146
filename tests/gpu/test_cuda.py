"""What needs a CUDA device. From a bare checkout: python -m pytest tests/gpu"""

import time
from collections import UserDict
from itertools import islice

import pytest
import torch

from catalog import build_loader
from catalog.loading.transfer import move_tensors
from tests.support.cli import pack
from tests.support.compare import assert_same
from tests.support.data import encoded, photo
from tests.support.gpu import (
    TINY_IMAGE_LEVELS,
    assert_like_the_cpu,
    awkward_images,
    register_images,
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float16", "bfloat16"])
@pytest.mark.parametrize("recipe", ["stretch", "center_crop", "random_resized_crop"])
def test_awkward_images_come_out_as_on_the_cpu(arrow_dataset, recipe, dtype):
    images = awkward_images()
    name = register_images(arrow_dataset, images)
    options = {"recipe": recipe, "dtype": dtype, "normalize": dtype != "uint8", "size": 32}
    assert_like_the_cpu(name, "cuda", TINY_IMAGE_LEVELS, batch_size=len(images), **options)


@pytest.mark.parametrize("progressive", [False, True])
def test_rgb_coded_jpegs_keep_their_colours(arrow_dataset, progressive):
    """Their channels are not YCbCr. Baseline and progressive files take two paths in nvJPEG."""
    coded = encoded(photo(0, (320, 240)), keep_rgb=True, progressive=progressive)
    name = register_images(arrow_dataset, [coded, encoded(photo(1, (320, 240)))])
    assert_like_the_cpu(name, "cuda", 1.5, batch_size=2, recipe="stretch")


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_real_photographs_come_out_as_on_the_cpu(real_data, interpolation):
    options = {"batch_size": 100, "interpolation": interpolation}
    assert_like_the_cpu("coco_captions_val2017", "cuda", 1.5, **options)


def test_bad_files_spare_their_batch(arrow_dataset):
    images = awkward_images()
    images[1], images[4] = images[1][:-200], b"not an image"
    name = register_images(arrow_dataset, images)
    assert_like_the_cpu(name, "cuda", TINY_IMAGE_LEVELS, batch_size=len(images), max_bad=2)


def test_running_out_of_memory_is_raised_and_not_taken_for_bad_files(arrow_dataset):
    name = register_images(arrow_dataset, [encoded(photo(0, (8000, 6000)))] * 2)
    options = {"batch_size": 2, "device": "cuda", "decode": "gpu", "max_bad": 2, "size": 32}
    expected = list(build_loader(name, **options))
    loader = build_loader(name, **options)

    # There is room for the batch and for a small JPEG, but not for one image of 144 MB.
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 50e6
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        # Some versions of torch tell TorchCodec only that the allocation has failed.
        with pytest.raises(RuntimeError, match=r"out of memory|API call failed"):
            list(loader)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)

    assert loader.bad_records == 0
    assert_same(list(loader), expected)


def test_a_mapping_arrives_on_the_device_with_its_type():
    tokens = UserDict(input_ids=torch.arange(6).reshape(2, 3).T)
    moved = move_tensors(tokens, torch.device("cuda", torch.cuda.current_device()))
    assert type(moved) is UserDict
    assert moved["input_ids"].is_cuda
    assert torch.equal(moved["input_ids"].cpu(), tokens["input_ids"])


@pytest.mark.parametrize("decode", ["cpu", "gpu"])
@pytest.mark.parametrize("close_first", [False, True])
def test_a_cuda_graph_is_captured_in_the_middle_of_an_epoch(captions, decode, close_first):
    options = {"batch_size": 2, "device": "cuda", "decode": decode, "workers": 2}
    expected = [batch["image"].sum() for batch in build_loader(captions, **options)]

    loader = build_loader(captions, **options)
    batches = iter(loader)
    image = next(batches)["image"].clone()
    if close_first:
        loader.close()
        batches = iter(loader)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="global" if close_first else "thread_local"):
        total = image.sum()
        time.sleep(0.5)  # Any workers make batches meanwhile.

    totals = []
    for batch in batches:
        image.copy_(batch["image"])
        graph.replay()
        totals.append(total.clone())
    assert_same(totals, expected[1:])


@pytest.mark.parametrize("worker_type", ["thread", "process"])
def test_copied_batches_equal_the_cpus_while_the_gpu_is_busy(captions, worker_type):
    busy = torch.ones(4096, 4096, device="cuda")
    options = {"batch_size": 2, "normalize": True}
    copies = []
    for batch in build_loader(
        captions, device="cuda", decode="cpu", worker_type=worker_type, **options
    ):
        busy @ busy
        copies.append(batch["image"].clone())
        assert batch["tokens"]["input_ids"].is_cuda
    expected = [batch["image"] for batch in build_loader(captions, **options)]
    assert_same([copy.cpu() for copy in copies], expected)


def test_any_number_of_workers_and_a_resume_give_the_same_bits(captions):
    options = {"batch_size": 3, "device": "cuda", "decode": "gpu"}
    whole = list(build_loader(captions, workers=0, **options))
    stopped, resumed = (build_loader(captions, workers=3, **options) for _ in range(2))
    first = list(islice(stopped, 4))
    resumed.load_state_dict(stopped.state_dict())
    assert_same(first + list(resumed), whole)


def test_ready_pixels_arrive_unchanged(captions, tmp_path):
    options = {"batch_size": 9, "recipe": "stretch"}
    name = pack(captions, tmp_path / "raw", "--raw", "--size", 16)
    arrived = [batch["image"].cpu() for batch in build_loader(name, device="cuda", **options)]
    assert_same(arrived, [batch["image"] for batch in build_loader(name, **options)])


def test_device_memory_is_bounded_for_large_photographs(arrow_dataset):
    name = register_images(arrow_dataset, [encoded(photo(0, (4000, 3000)))] * 64)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    list(build_loader(name, batch_size=64, device="cuda", decode="gpu", workers=1))
    assert torch.cuda.max_memory_allocated() - before < 450e6


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_a_rank_uses_its_own_device(captions):
    with torch.cuda.device(1):
        loader = build_loader(captions, batch_size=3, device="cuda", decode="gpu")
    before = torch.cuda.memory_allocated(0)
    batch = next(iter(loader))
    assert batch["image"].device == batch["index"].device == torch.device("cuda", 1)
    assert torch.cuda.memory_allocated(0) == before


@pytest.mark.parametrize("recipe", ["deit", "imagenet_1k", "cifar"])
def test_steps_on_the_device_agree_with_the_cpu(captions, recipe):
    options = {"batch_size": 27, "recipe": recipe, "normalize": True, "cutout": 4, "size": 64}
    [ours], [expected] = (
        build_loader(captions, device=d, decode="cpu", **options) for d in ("cuda", "cpu")
    )
    assert (ours["image"].cpu() - expected["image"]).abs().mean() < 0.01
