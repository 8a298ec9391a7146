"""Our loader as a contestant, and the ceiling that decoding sets."""

import contextlib
import io
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from typing import Any

import simplejpeg
import torch

import catalog
from benchmarks.data import SHARD, read_pairs
from benchmarks.jobs import JOBS, Epochs, Setting
from catalog.cli.pack import pack
from catalog.loading import Loader
from catalog.measuring.meter import Batches

_RAW_EPOCHS = 20  # One epoch of ready pixels would be over before the clock could tell.


def ours(setting: Setting) -> Batches:
    return loader_for(_registered(setting), setting)


def plain(setting: Setting) -> Batches:
    """The same images and recipe, with nothing but the caption's tokens."""
    return ours(replace(setting, options={"recipe": setting.options["recipe"], "normalize": True}))


def packed_raw(setting: Setting) -> Batches:
    with contextlib.redirect_stdout(io.StringIO()) as entry:
        pack(_registered(setting), setting.folder / "raw", raw=True, shard_size=256)
    (setting.folder / "raw.yaml").write_text(entry.getvalue())
    [name] = catalog.load_yaml(setting.folder / "raw.yaml")
    loader = loader_for(name, setting, infinite=True)
    return Epochs(lambda: islice(loader, _RAW_EPOCHS * len(loader)))


class Ceiling:
    """The decoder that we use, on bytes in memory, with nothing else to do."""

    def __init__(self, setting: Setting) -> None:
        files = [image for image, _ in read_pairs(setting.folder)]
        size = setting.batch_size
        self._batches = [files[start : start + size] for start in range(0, len(files), size)]
        self._device = torch.device(setting.device)
        self._pool = ThreadPoolExecutor(setting.cores if self._device.type == "cpu" else 4)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return self._pool.map(self._decode, self._batches)

    def _decode(self, files: list[bytes]) -> dict[str, Any]:
        if self._device.type == "cpu":
            for file in files:
                simplejpeg.decode_jpeg(file)
        else:
            from torchcodec.decoders import decode_jpeg

            with torch.cuda.stream(stream := torch.cuda.Stream(self._device)):
                decode_jpeg(files, device=self._device)
            stream.synchronize()
        return {"index": files}


def _registered(setting: Setting) -> str:
    source = {"format": "arrow", "files": [SHARD]} | JOBS[setting.job].source
    with contextlib.chdir(setting.folder):
        catalog.register("benchmark", source=source, role="train", mapper=setting.options)
    return "benchmark"


def loader_for(name: str, setting: Setting, *, infinite: bool = False) -> Loader:
    has_jpegs = JOBS[setting.job].data not in ("cifar", "clips")
    decode = "gpu" if setting.device != "cpu" and has_jpegs else "cpu"
    return catalog.build_loader(
        name, batch_size=setting.batch_size, device=setting.device, decode=decode, infinite=infinite
    )
