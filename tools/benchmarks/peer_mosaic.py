"""Mosaic Streaming as a contestant, on uncompressed shards that are already on the disk."""

from collections.abc import Callable
from typing import Any

from streaming import LocalDataset, MDSWriter, StreamingDataset
from torch.utils.data import DataLoader

from benchmarks.baseline import OnDevice, collate, data_loader, with_tensors, workers
from benchmarks.data import read_pairs
from benchmarks.jobs import Setting
from catalog.commands.bench.meter import Batches


def streamed(setting: Setting) -> Batches:
    """Its resumable dataset. Epochs keep their length, since a larger `epoch_size` is slower."""
    dataset = StreamingDataset(local=_write(setting), shuffle=True, batch_size=setting.batch_size)
    loader = DataLoader(
        dataset, setting.batch_size, collate_fn=_collator(setting), **workers(setting)
    )
    return OnDevice(loader, setting.device)


def local(setting: Setting) -> Batches:
    """Its dataset for local shards, which cannot resume but runs no threads to fetch them."""
    return data_loader(LocalDataset(_write(setting)), setting, _collator(setting))


def _write(setting: Setting) -> str:
    """The JPEGs are stored as bytes, or it would encode them anew and decode with Pillow."""
    folder = str(setting.new_folder())
    with MDSWriter(out=folder, columns={"image": "bytes", "caption": "str"}) as writer:
        for image, caption in read_pairs(setting.folder):
            writer.write({"image": image, "caption": caption})
    return folder


def _collator(setting: Setting) -> Callable[[list[dict[str, Any]]], dict[str, Any]]:
    prepare = with_tensors(setting)
    return lambda rows: collate([(prepare(row["image"]), row["caption"]) for row in rows])
