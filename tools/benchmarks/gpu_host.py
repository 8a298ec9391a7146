"""The `gpu host` job: the host's time for each image on the GPU path, which needs no GPU.

The decoder and the kernel's launches are replaced by functions that do nothing. What remains is
the Python that must keep ahead of nvJPEG. `--against` runs this file on earlier revisions too.
"""

from collections.abc import Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from benchmarks.data import read_pairs
from benchmarks.jobs import Setting
from benchmarks.ours import loader_for, packed, registered
from catalog.commands.bench.meter import Batches
from catalog.image.decode import read_header

_STORED_SIDE = 16  # Of the raw pixels. Copying large ones is no Python, and would hide it.


class _NoLaunch:
    def __getitem__(self, grid: object) -> Any:
        return lambda *arguments: None


def from_jpegs(setting: Setting) -> Batches:
    # A file's size stands for the file, with or without the metadata that the loader may strip.
    images, pixel = {}, torch.zeros((3, 1, 1), dtype=torch.uint8)
    for file, _ in read_pairs(setting.folder):
        header = read_header(file)
        if header:
            segments = header[5]  # By position, since its name differs between revisions.
            stripped = len(file) - sum(len(file[segment]) for segment in segments)
            images[len(file)] = images[stripped] = pixel.expand(3, header.height, header.width)

    def decode(files: Sequence[Tensor], **options: object) -> list[Tensor]:
        return [images[size] for size in map(Tensor.numel, files)]

    mock.patch("catalog.image.gpu.decode.decode_jpeg", decode).start()
    return _stubbed(registered(setting), setting)


def from_raw(setting: Setting) -> Batches:
    return _stubbed(packed(setting, _STORED_SIDE), setting, size=_STORED_SIDE)


def _stubbed(name: str, setting: Setting, **overrides: Any) -> Batches:
    mock.patch("catalog.image.gpu.resize.resample", _NoLaunch()).start()
    mock.patch("catalog.loading.decoding._device_obstacles", return_value=[]).start()
    torch.set_num_threads(1)
    return loader_for(name, setting, decode="gpu", **overrides)
