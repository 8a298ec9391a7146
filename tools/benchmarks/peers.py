"""The peers, each on its own format and in the fastest set-up that its docs describe.

Those that leave decoding to the user get torchvision's fastest way, not Pillow. Each runs on
through its epochs without a pause, unless that makes it slower.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

from benchmarks.baseline import (
    SIZE,
    OnDevice,
    arrow_rows,
    collate,
    crops,
    data_loader,
    endless_order,
    finish,
    normalizes,
    with_pillow,
    with_tensors,
    workers,
)
from benchmarks.data import read_pairs, read_table
from benchmarks.jobs import Restartable, Setting
from catalog.commands.bench.meter import Batches
from catalog.image.normalize import IMAGENET

LONG_EPOCH = 2**16  #: Images, for the peers that can repeat their data but not for ever.


def torchvision_v2(setting: Setting) -> Batches:
    return data_loader(arrow_rows(setting, with_tensors(setting)), setting)


def detectron2(setting: Setting) -> Batches:
    """Its loader with a mapper like X-Decoder's. Its torch is too old for TorchCodec."""
    from detectron2.data import build_batch_data_loader
    from detectron2.data.samplers import TrainingSampler

    rows = arrow_rows(setting, with_pillow(setting))
    order = TrainingSampler(len(rows), seed=0)
    options = {"num_workers": setting.cores, "collate_fn": collate}
    return OnDevice(
        build_batch_data_loader(rows, order, setting.batch_size, **options), setting.device
    )


def write_tars(setting: Setting, folder: Path) -> list[Path]:
    """One WebDataset shard for each core."""
    import webdataset as wds

    samples = [
        {"__key__": str(key), "jpg": image, "txt": caption}
        for key, (image, caption) in enumerate(read_pairs(setting.folder))
    ]
    shards = [folder / f"{number}.tar" for number in range(setting.cores)]
    for number, shard in enumerate(shards):
        with wds.TarWriter(str(shard)) as writer:
            for sample in samples[number :: len(shards)]:
                writer.write(sample)
    return shards


def webdataset(setting: Setting) -> Batches:
    import webdataset as wds

    shards = [str(shard) for shard in write_tars(setting, setting.new_folder())]
    dataset = wds.WebDataset(shards, shardshuffle=len(shards))
    dataset = dataset.shuffle(100).to_tuple("jpg", "txt")
    dataset = dataset.map_tuple(with_tensors(setting), bytes.decode)
    dataset = dataset.batched(setting.batch_size, collate).repeat()
    return OnDevice(wds.WebLoader(dataset, batch_size=None, **workers(setting)), setting.device)


def hf_datasets(setting: Setting) -> Batches:
    import datasets

    datasets.disable_progress_bars()
    datasets.Dataset(read_table(setting.folder)).save_to_disk(setting.folder / "hf")
    prepare = with_tensors(setting)
    dataset = datasets.load_from_disk(str(setting.folder / "hf")).with_transform(
        lambda rows: {"image": [*map(prepare, rows["image"])], "caption": rows["caption"]}
    )
    return data_loader(
        dataset, setting, lambda rows: collate([(r["image"], *r["caption"]) for r in rows])
    )


def litdata(setting: Setting) -> Batches:
    from litdata import StreamingDataLoader, StreamingDataset
    from litdata.streaming import Cache

    folder, prepare = setting.new_folder(), with_tensors(setting)
    cache = Cache(str(folder), chunk_size=128)
    pairs = read_pairs(setting.folder)
    for number, (image, caption) in enumerate(pairs):
        cache[number] = {"image": image, "caption": caption}
    cache.done()
    cache.merge()
    repeats = float(max(1, LONG_EPOCH // len(pairs)))
    dataset = StreamingDataset(
        str(folder),
        shuffle=True,
        subsample=repeats,
        transform=lambda row: (prepare(row["image"]), row["caption"]),
    )
    options = {"batch_size": setting.batch_size, "collate_fn": collate} | workers(setting)
    return OnDevice(StreamingDataLoader(dataset, **options), setting.device)


def spdl(setting: Setting) -> Batches:
    """Its thread pipeline, with the same decoder as the others."""
    from spdl.pipeline import PipelineBuilder

    torch.set_num_threads(1)
    rows, cores = arrow_rows(setting, with_tensors(setting)), setting.cores

    def batches() -> Iterator[dict[str, Any]]:
        pipeline = (
            PipelineBuilder()
            .add_source(endless_order(rows))
            .aggregate(setting.batch_size)
            .pipe(lambda indices: collate([rows[n] for n in indices]), concurrency=cores)
            .add_sink(2)
            .build(num_threads=cores)
        )
        with pipeline.auto_stop():
            yield from pipeline.get_iterator()

    return OnDevice(Restartable(batches), setting.device)


def dali(setting: Setting) -> Batches:
    from nvidia.dali import fn, pipeline_def, types

    pairs, folder = read_pairs(setting.folder), setting.folder / "files"
    folder.mkdir(exist_ok=True)
    for number, (image, _) in enumerate(pairs):
        (folder / f"{number}.jpg").write_bytes(image)
    on_gpu = setting.device != "cpu"
    decoding = {"device": "mixed" if on_gpu else "cpu", "output_type": types.RGB}
    resize = partial(fn.resize, size=[SIZE, SIZE], interp_type=types.INTERP_LINEAR, antialias=True)

    def graph() -> tuple[Any, Any]:
        names = [str(folder / f"{number}.jpg") for number in range(len(pairs))]
        files, rows = fn.readers.file(
            files=names, labels=[*range(len(names))], shuffle_after_epoch=True
        )
        if not crops(setting):
            return fn.transpose(resize(fn.decoders.image(files, **decoding)), perm=[2, 0, 1]), rows
        images = resize(fn.decoders.image_random_crop(files, **decoding))
        mirror = fn.random.coin_flip()
        if not normalizes(setting):
            return fn.crop_mirror_normalize(images, dtype=types.UINT8, mirror=mirror), rows
        mean, std = ([255 * value for value in values] for values in IMAGENET)
        return fn.crop_mirror_normalize(images, mean=mean, std=std, mirror=mirror), rows

    options = {"batch_size": setting.batch_size, "num_threads": setting.cores}
    pipeline = pipeline_def(graph)(device_id=0 if on_gpu else None, **options)
    pipeline.build()

    def batches() -> Iterator[dict[str, Any]]:
        while True:
            images, rows = pipeline.run()
            captions = [pairs[row][1] for row in rows.as_array()[:, 0]]
            pixels = (
                from_dlpack(images.as_tensor()) if on_gpu else torch.from_numpy(images.as_array())
            )
            yield finish(pixels, captions)

    return OnDevice(Restartable(batches), setting.device)
