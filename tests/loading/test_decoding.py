import sys

import pytest
import torch

import catalog
from catalog.loading import decoding
from catalog.loading.decoding import choose_target

CUDA = torch.device("cuda", 0)


@pytest.fixture(autouse=True)
def _nothing_remembered():
    decoding._announce.cache_clear()


def test_gpu_explains_all_that_is_missing(captions):
    with pytest.raises(catalog.ConfigError, match=r'device="cuda".*"thread".*not a transform'):
        catalog.build_loader(
            captions, batch_size=1, decode="gpu", worker_type="process", transform=abs
        )
    with pytest.raises(catalog.ConfigError, match="bilinear or bicubic"):
        catalog.build_loader(captions, batch_size=1, decode="gpu", interpolation="lanczos")


def test_absent_libraries_name_the_extra(captions, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "torchcodec.decoders", None)
    monkeypatch.setattr(decoding, "_AUTO_TAKES_GPU", True)
    with pytest.raises(catalog.ConfigError, match=r"\[gpu\].*torchcodec"):
        choose_target("gpu", CUDA, catalog.build_mapper(captions), False)
    assert not choose_target("auto", CUDA, catalog.build_mapper(captions), False).decodes
    assert "[gpu]" in caplog.text


@pytest.mark.parametrize("proven", [False, True])
def test_auto_takes_the_gpu_only_once_it_is_proven_and_says_so_once(
    captions, monkeypatch, caplog, proven
):
    caplog.set_level("INFO", "catalog")
    monkeypatch.setattr(decoding, "_library_obstacle", lambda device: None)
    monkeypatch.setattr(decoding, "_AUTO_TAKES_GPU", proven)
    mapper = catalog.build_mapper(captions)
    assert [choose_target("auto", CUDA, mapper, False).decodes for _ in range(2)] == [proven] * 2
    assert caplog.text.count(f"decoding on the {'GPU' if proven else 'CPU'}") == 1
    assert not choose_target("cpu", CUDA, mapper, False).decodes
