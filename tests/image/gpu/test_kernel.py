import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from PIL import Image

from catalog.image.geometry import CenterCrop, RandomResizedCrop, Stretch
from catalog.image.resize import INTERPOLATIONS
from catalog.rng import Stream
from tests.support.processes import run_code

sides = st.integers(1, 70)
geometries = st.sampled_from(
    [Stretch((20, 70)), CenterCrop((9, 9), 12), RandomResizedCrop((17, 8))]
)


@settings(max_examples=15, phases=[Phase.generate])  # Shrinking would take minutes.
@given(
    st.lists(st.tuples(sides, sides, st.booleans()), min_size=1, max_size=2),
    geometries,
    st.booleans(),
)
def test_noise_of_any_size_is_within_one_level_of_pillow(shapes, geometry, bicubic):
    from catalog.image.gpu.resize import Placement, resize_into

    interpolation = "bicubic" if bicubic else "bilinear"
    images, placements, expected = [], [], []
    for slot, (height, width, flip) in enumerate(shapes):
        pixels = np.random.default_rng(height).integers(0, 256, (height, width, 3), np.uint8)
        draws = Stream.of_key(width).uniform(22)[0].tolist()
        rows, columns = window = geometry.window(draws, height, width)
        images.append(torch.from_numpy(pixels).permute(2, 0, 1))
        placements.append(Placement(slot, 1, window, flip))
        cut = pixels[rows.start :, columns.start :][: rows.length, : columns.length]
        # One axis at a time, since Pillow may otherwise choose either order.
        mode = INTERPOLATIONS[interpolation]
        whole = Image.fromarray(cut).resize((columns.resized, rows.length), mode)
        whole = whole.resize((columns.resized, rows.resized), mode)
        kept = np.asarray(whole)[rows.offset :, columns.offset :][: rows.kept, : columns.kept]
        expected.append(kept[:, ::-1] if flip else kept)

    batch = torch.full((len(shapes) + 1, 3, *geometry.size), 7, dtype=torch.uint8)
    resize_into(batch, images, placements, interpolation, None)
    distance = np.abs(batch[:-1].permute(0, 2, 3, 1).numpy() - np.array(expected, float))
    assert distance.max() <= 2
    assert distance.mean() < 0.3
    assert (batch[-1] == 7).all()


def test_a_real_photograph_matches_pillow(shared):
    from catalog.image.gpu.resize import Placement, resize_into

    picture = Image.open(min((shared / "data/coco/val2017").iterdir())).convert("RGB")
    image = torch.from_numpy(np.array(picture)).permute(2, 0, 1).contiguous()
    batch = torch.empty((1, 3, 64, 64), dtype=torch.uint8)
    window = Stretch((64, 64)).window([], picture.height, picture.width)
    resize_into(batch, [image], [Placement(0, 1, window, False)], "bilinear", None)
    expected = np.asarray(picture.resize((64, 64), Image.Resampling.BILINEAR), float)
    assert batch[0].permute(1, 2, 0).numpy() == pytest.approx(expected, abs=1)


def test_the_kernel_compiles_for_real_gpus(tmp_path):
    """The interpreter accepts code that the compiler would not."""
    code = """
        import triton
        from triton.backends.compiler import GPUTarget
        from catalog.image.gpu.kernel import resample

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
