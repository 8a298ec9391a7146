import sys
from importlib import import_module
from types import SimpleNamespace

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


@pytest.fixture
def broken_torchcodec(tmp_path, monkeypatch):
    """Installs a TorchCodec of some version that fails to load, beside torch for some CUDA."""

    def install(version, torch_cuda):
        site = tmp_path / "site"
        files = {
            "torchcodec/__init__.py": "raise OSError('Could not load libtorchcodec_image.so')",
            "torchcodec/version.py": f"__version__ = {version!r}",
            "torchcodec-1.0.0.dist-info/METADATA": "Name: torchcodec\nVersion: 1.0.0",
        }
        for name, text in files.items():
            (site / name).parent.mkdir(parents=True, exist_ok=True)
            (site / name).write_text(text)
        monkeypatch.syspath_prepend(site)
        monkeypatch.setattr(torch.version, "cuda", torch_cuda)
        # Other tests may have imported the real ones already.
        monkeypatch.delitem(sys.modules, "torchcodec", raising=False)
        render = SimpleNamespace(check_device=lambda device: import_module("torchcodec"))
        monkeypatch.setitem(sys.modules, "catalog.image.gpu.render", render)

    return install


def test_torchcodec_for_another_cuda_is_named_with_the_remedy(captions, broken_torchcodec):
    broken_torchcodec("1.0.0+cu132", torch_cuda="12.8")
    message = "built for CUDA 12 and TorchCodec for CUDA 13: install torch for CUDA 13"
    with pytest.raises(catalog.ConfigError, match=message):
        choose_target("gpu", CUDA, catalog.build_mapper(captions), False)


@pytest.mark.parametrize(
    ("version", "torch_cuda"),
    [("1.0.0+cu132", "13.0"), ("1.0.0+cu126", "12.8"), ("1.0.0", "12.8"), ("1.0.0+cu132", None)],
)
def test_cuda_is_not_blamed_unless_it_differs(captions, broken_torchcodec, version, torch_cuda):
    broken_torchcodec(version, torch_cuda)
    with pytest.raises(catalog.ConfigError, match=r"\[gpu\].*Could not load libtorchcodec"):
        choose_target("gpu", CUDA, catalog.build_mapper(captions), False)


def test_absent_libraries_name_the_extra(captions, broken_torchcodec, monkeypatch, caplog):
    broken_torchcodec("1.0.0", torch_cuda=None)
    monkeypatch.setitem(sys.modules, "torchcodec", None)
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
