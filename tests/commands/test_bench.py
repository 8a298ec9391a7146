import json
import time

import pytest

from catalog.image import batch
from catalog.image.pipeline import RecipePipeline
from catalog.text import ClipTokenizer
from tests.support.cli import invoke, pack
from tests.support.data import encoded, photo

QUICK = "--seconds", 0.02, "--batch-size", 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stage", "owner", "function", "pause"),
    [
        ("decode", batch, "decode", 0.01),  # For each image. The others are for a batch of four.
        ("resize and augment", RecipePipeline, "finish", 0.04),
        ("tokenise and the rest", ClipTokenizer, "tokenize", 0.04),
    ],
)
def test_a_stage_that_takes_10_ms_a_record_is_the_bottleneck(
    arrow_dataset, monkeypatch, stage, owner, function, pause
):
    name = arrow_dataset([{"image": encoded(photo(0), "PNG"), "caption": "a photo"}] * 4)
    real = getattr(owner, function)
    monkeypatch.setattr(owner, function, lambda *args: time.sleep(pause) or real(*args))

    figures = json.loads(invoke("bench", name, *QUICK, "--size", 8, "--workers", 0, "--json"))

    assert figures.keys() >= {"cores", "peak_memory_mb", "first_batch_seconds", "wait", "slow_down"}
    assert figures["stage_ms"].keys() >= {"read images", "decode", "resize and augment"}
    assert figures["bottleneck"] == stage
    assert 7 < figures["stage_ms"][stage] < 30
    assert 0 < figures["images_per_second"] <= 100


@pytest.mark.slow
@pytest.mark.parametrize("raw", [False, True])
def test_only_encoded_images_have_a_decoding_stage(captions, tmp_path, raw):
    name = pack(captions, tmp_path / "out", *["--raw", "--size", 16] * raw)
    report = invoke("bench", name, *QUICK, "--recipe", "stretch")
    assert "Bottleneck: " in report
    assert ("\n  decode " in report) == (not raw)
