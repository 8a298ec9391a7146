"""The kernel's pixels, against Pillow's and against those of the path without it."""

import io

import numpy as np
import pytest
import simplejpeg
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

import catalog
from catalog.core.rng import KeyedRng
from catalog.image import kernel as wrapper
from catalog.image import resize
from catalog.image.decode import read_header
from catalog.image.geometry import CenterCrop, RandomResizedCrop, Span, Stretch, Window, window_of
from tests.support.cli import pack
from tests.support.compare import assert_same, pillow_window
from tests.support.data import encoded, photo
from tests.support.gpu import awkward_images, register_images

pytestmark = pytest.mark.usefixtures("kernel")
many = settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])

sides = st.integers(1, 150)
sizes = st.tuples(st.integers(1, 70), st.integers(1, 70))
geometries = st.one_of(
    sizes.map(Stretch), sizes.map(RandomResizedCrop), sizes.map(lambda s: CenterCrop(s, max(s) + 3))
)
interpolations = st.sampled_from(["bilinear", "bicubic"])


def noise(height, width):
    return np.random.default_rng(height).integers(0, 256, (height, width, 3), np.uint8)


def turned(picture, orientation, **options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(picture, exif=exif, **options)


def rendered(image, window, interpolation="bilinear", flip=False, *, planar=False, **options):
    """`[H, W, 3]` pixels from a JPEG or an array, or None if the kernel gives up."""
    if isinstance(image, bytes):
        data, header = np.frombuffer(image, np.uint8), read_header(image)
        stored = options.pop("stored", None) or (header.height, header.width, header.orientation)
        source = wrapper.Sources(data.ctypes.data, data.size, wrapper.JPEG, *stored)
    else:
        data = np.ascontiguousarray(image.transpose(2, 0, 1) if planar else image)
        encoding = wrapper.PLANAR if planar else wrapper.INTERLEAVED
        source = wrapper.Sources(data.ctypes.data, data.size, encoding, *image.shape[:2])
    batch = torch.full((3, 3, window.rows.kept, window.columns.kept), 7, dtype=torch.uint8)
    table = np.array([*window.rows, *window.columns])[:, None]
    [failed] = wrapper.render(source, table, flip, interpolation, batch, np.array([1]), **options)
    assert (batch[::2] == 7).all()
    return None if failed else batch[1].permute(1, 2, 0).numpy()


def distances(ours, theirs):
    return np.abs(ours.astype(int) - theirs)


@pytest.mark.slow
@many
@given(sides, sides, geometries, interpolations, st.booleans(), st.booleans())
def test_noise_is_resized_as_by_pillow_with_or_without_simd(
    height, width, geometry, interpolation, flip, planar
):
    pixels, window = (
        noise(height, width),
        window_of(geometry, height, width, KeyedRng.of_key(width)),
    )
    ours = rendered(pixels, window, interpolation, flip, planar=planar)
    expected = pillow_window(Image.fromarray(pixels), window, interpolation)

    assert distances(ours, expected[:, :: -1 if flip else 1]).max() <= 2
    assert (rendered(pixels, window, interpolation, flip, planar=planar, simd=False) == ours).all()


@many
@given(sides, sides, st.sampled_from(["444", "422", "420", "440", "411", "Gray"]), st.data())
def test_a_crop_has_exactly_the_pixels_of_the_whole_decoded_image(height, width, sampling, data):
    file = simplejpeg.encode_jpeg(noise(height, width), colorsubsampling=sampling)
    top, left = data.draw(st.integers(0, height - 1)), data.draw(st.integers(0, width - 1))
    rows, columns = data.draw(st.integers(1, height - top)), data.draw(st.integers(1, width - left))
    window = Window(Span(top, rows, rows, 0, rows), Span(left, columns, columns, 0, columns))
    whole = np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))

    assert (rendered(file, window) == whole[top : top + rows, left : left + columns]).all()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("size", [(200, 150), (20, 27), (9, 7)], ids=["full", "half", "eighth"])
@pytest.mark.parametrize("coding", [{}, {"progressive": True}, {"restart_marker_rows": 1}], ids=str)
def test_every_orientation_comes_out_upright_at_every_scale(
    without_kernel, orientation, size, coding
):
    waves = np.sin(np.indices((301, 403)) / 40).sum(axis=0) * 60 + 128
    picture = Image.fromarray(np.dstack([waves, waves[::-1], waves[:, ::-1]]).astype(np.uint8))
    file = turned(picture, orientation, quality=95, subsampling=0, **coding)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    crop = RandomResizedCrop(size, (0.7, 0.9))
    window = window_of(crop, upright.height, upright.width, KeyedRng.of_key(orientation))

    ours = rendered(file, window, flip=True)

    assert distances(ours, pillow_window(upright, window, "bilinear")[:, ::-1]).mean() < 1
    by_python = without_kernel(lambda: resize.render(file, lambda *_: window, "bilinear"))
    assert distances(ours, by_python[:, ::-1]).max() <= 1


@pytest.mark.parametrize(("size", "is_reduced"), [(100, True), (101, False)])
def test_the_decoder_reduces_only_while_three_pixels_remain_for_each(size, is_reduced):
    file = encoded(Image.fromarray(noise(600, 600)).convert("L"), quality=100)
    window = window_of(Stretch((size, size)), 600, 600)
    picture = Image.open(io.BytesIO(file))
    picture.draft("L", (300, 300) if is_reduced else (600, 600))

    expected = picture.convert("RGB").resize((size, size), Image.Resampling.BILINEAR)

    assert distances(rendered(file, window), np.asarray(expected)).mean() < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [24, 224])
def test_real_photographs_stay_within_one_level_of_pillow(shared, interpolation, size):
    for n, path in enumerate(sorted((shared / "data/coco/val2017").iterdir())[:30]):
        picture = Image.open(path)
        geometry = (Stretch, RandomResizedCrop)[n % 2]((size, size))
        window = window_of(geometry, picture.height, picture.width, KeyedRng.of_key(n))
        ours = rendered(path.read_bytes(), window, interpolation)
        assert distances(ours, pillow_window(picture, window, interpolation)).mean() < 1


def test_a_file_whose_size_is_not_the_tasks_is_not_decoded():
    file, window = encoded(photo(0, (48, 36))), window_of(Stretch((8, 8)), 30, 30)
    assert rendered(file, window, stored=(30, 30, 1)) is None


@pytest.mark.parametrize(
    "rows", [Span(-1, 8, 8, 0, 8), Span(5, 8, 8, 0, 8), Span(0, 0, 8, 0, 8), Span(0, 8, 8, 1, 8)]
)
def test_a_window_outside_the_image_is_refused(rows):
    assert rendered(noise(12, 12), Window(rows, Span(0, 8, 8, 0, 8))) is None


def test_a_file_never_borrows_the_tables_of_the_one_before(arrow_dataset):
    file = encoded(photo(0))
    without_tables = file.replace(b"\xff\xdb", b"\xff\xfe")  # They become comments.
    name = register_images(arrow_dataset, [file, without_tables])
    with pytest.raises(catalog.BadRecordError, match="record 1"):
        list(catalog.build_loader(name, batch_size=2, shuffle=False))


def test_a_cut_file_is_unreadable_wherever_the_crop_lies(arrow_dataset):
    name = register_images(arrow_dataset, [encoded(photo(0, (150, 400)))[:-300]])
    for seed in range(10):
        with pytest.raises(catalog.BadRecordError, match="truncated"):
            list(catalog.build_loader(name, batch_size=1, recipe="random_resized_crop", seed=seed))


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float16", "bfloat16"])
def test_awkward_images_come_out_as_without_the_kernel(arrow_dataset, without_kernel, dtype):
    whole = encoded(photo(3))
    odd = [whole + b"a trailer", whole.replace(b"\xff\xda", b"\0\0\xff\xda"), whole[:-200], b""]
    name = register_images(arrow_dataset, awkward_images() + odd)
    options = {"recipe": "random_resized_crop", "size": 40, "max_bad": 2}
    options |= {"batch_size": 18, "dtype": dtype, "normalize": dtype != "uint8"}

    [ours] = catalog.build_loader(name, **options)
    [theirs] = without_kernel(lambda: list(catalog.build_loader(name, **options)))

    levels = (ours.pop("image").float() - theirs.pop("image")).abs().flatten(1)
    levels *= 1 if dtype == "uint8" else 255 * 0.224
    is_sideways = (ours["index"] >= 4) & (ours["index"] < 8)  # Its passes come in the other order.
    assert levels[is_sideways].mean() < 0.3
    assert not levels[~is_sideways].any()
    assert_same(ours, theirs)


@pytest.mark.slow
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_real_crops_have_the_same_bits_as_without_the_kernel(
    real_data, without_kernel, interpolation
):
    def batch():
        options = {"recipe": "random_resized_crop", "interpolation": interpolation}
        return list(catalog.build_loader("coco_captions_train2017", batch_size=200, **options))

    assert_same(batch(), without_kernel(batch))


@pytest.mark.parametrize("options", [{"recipe": "random_resized_crop"}, {"flip": 0.5}], ids=str)
def test_raw_shards_have_the_same_bits_as_without_the_kernel(
    captions, tmp_path, without_kernel, options
):
    name = pack(captions, tmp_path / "raw", "--raw", "--size", 40)

    def batches():
        chosen = {"recipe": "stretch", "normalize": True} | options
        return list(catalog.build_loader(name, batch_size=9, **chosen))

    assert_same(batches(), without_kernel(batches))
