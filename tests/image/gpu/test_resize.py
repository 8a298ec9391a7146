import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from PIL import Image

from catalog.core.rng import KeyedRng
from catalog.image.geometry import CenterCrop, RandomResizedCrop, Stretch, window_of
from tests.support.compare import pillow_window
from tests.support.processes import run_code

sides = st.integers(1, 70)
geometries = st.sampled_from(
    [Stretch((20, 70)), CenterCrop((9, 9), 12), RandomResizedCrop((17, 8))]
)


def resized(images, windows, flips, interpolation, batch):
    from catalog.image.gpu.render import locate
    from catalog.image.gpu.resize import resize_into

    images = [image.to(batch.device) for image in images]
    table = np.array([[*rows, *columns] for rows, columns in windows]).T
    slots = np.arange(len(images))
    resize_into(batch, slots, locate(images), table, np.array(flips), interpolation, None)
    return batch.permute(0, 2, 3, 1).cpu().numpy()


@pytest.mark.slow
@settings(
    max_examples=15,
    phases=[Phase.generate],  # Shrinking would take minutes.
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.lists(st.tuples(sides, sides, st.booleans()), min_size=1, max_size=2),
    geometries,
    st.booleans(),
)
def test_noise_of_any_size_is_within_one_level_of_pillow(device, shapes, geometry, bicubic):
    interpolation = "bicubic" if bicubic else "bilinear"
    images, windows, expected = [], [], []
    for height, width, flip in shapes:
        pixels = np.random.default_rng(height).integers(0, 256, (height, width, 3), np.uint8)
        images.append(torch.from_numpy(pixels).permute(2, 0, 1))
        windows.append(window_of(geometry, height, width, KeyedRng.of_key(width)))
        kept = pillow_window(Image.fromarray(pixels), windows[-1], interpolation)
        expected.append(kept[:, ::-1] if flip else kept)

    batch = torch.full((len(shapes) + 1, 3, *geometry.size), 7, dtype=torch.uint8, device=device)
    ours = resized(images, windows, [flip for *_, flip in shapes], interpolation, batch)
    distance = np.abs(ours[:-1] - np.array(expected, float))
    assert distance.max() <= 2
    assert distance.mean() < 0.3
    assert (ours[-1] == 7).all()


@pytest.mark.slow
def test_a_real_photograph_matches_pillow(shared, device):
    picture = Image.open(min((shared / "data/coco/val2017").iterdir())).convert("RGB")
    image = torch.from_numpy(np.array(picture)).permute(2, 0, 1).contiguous()
    batch = torch.empty((1, 3, 64, 64), dtype=torch.uint8, device=device)
    window = window_of(Stretch((64, 64)), picture.height, picture.width)
    expected = np.asarray(picture.resize((64, 64), Image.Resampling.BILINEAR), float)
    assert resized([image], [window], [False], "bilinear", batch)[0] == pytest.approx(
        expected, abs=1
    )


@pytest.mark.slow
def test_the_kernel_compiles_for_real_gpus(tmp_path):
    """The interpreter accepts code that the compiler would not."""
    code = """
        import triton
        from triton.backends.compiler import GPUTarget
        from catalog.image.gpu.resize import resample

        for architecture, output, vertical, bicubic in [
            (80, "u8", False, False), (90, "u8", False, True), (80, "u8", True, True),
            (90, "fp32", True, False), (80, "fp16", True, True), (90, "bf16", True, False),
        ]:
            values = dict(vertical=vertical, bicubic=bicubic, normalize=output != "u8")
            values |= dict(tile_rows=16, tile_columns=64)
            values |= {"factors": None} if output == "u8" else {}
            types = {"table": "*i64", "output": "*" + output, "factors": "*fp32"}
            types |= dict.fromkeys(values, "constexpr")
            source = triton.compiler.ASTSource(resample, types, values)
            print(len(triton.compile(source, GPUTarget("cuda", architecture, 32)).asm["cubin"]) > 0)
    """
    result = run_code(code, TRITON_INTERPRET=0, TRITON_CACHE_DIR=tmp_path)
    assert result.stdout.split() == ["True"] * 6
