import json

import numpy as np
import pytest
from PIL import Image

from tests.support.cli import invoke, pack
from tests.support.data import encoded

QUICK = "--seconds", 0.02, "--batch-size", 4


def test_it_reports_every_figure_and_the_slowest_stage(arrow_dataset):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8))
    name = arrow_dataset([{"image": encoded(noise, "WEBP"), "caption": "noise"}] * 4)
    figures = json.loads(invoke("bench", name, *QUICK, "--size", 8, "--json"))
    assert figures.keys() >= {"cores", "peak_memory_mb", "first_batch_seconds", "wait", "slow_down"}
    assert figures["images_per_second"] > 0
    assert figures["stage_ms"].keys() >= {"read images", "decode", "resize and augment"}
    assert figures["stage_ms"][figures["bottleneck"]] == max(figures["stage_ms"].values())


@pytest.mark.parametrize("raw", [False, True])
def test_only_encoded_images_have_a_decoding_stage(captions, tmp_path, raw):
    name = pack(captions, tmp_path / "out", *["--raw", "--size", 16] * raw)
    report = invoke("bench", name, *QUICK, "--recipe", "stretch")
    assert "Bottleneck: " in report
    assert ("\n  decode " in report) == (not raw)
