"""Megatron Energon as a contestant: prepared tar shards, and a task encoder of our own."""

import json
from typing import Any

from megatron import energon

from benchmarks.baseline import OnDevice, Sample, collate, with_tensors
from benchmarks.jobs import Setting
from benchmarks.peers import write_tars
from catalog.commands.bench.meter import Batches

_DESCRIPTION = {
    "sample_type": {"__module__": "megatron.energon", "__class__": "CaptioningSample"},
    "field_map": {"image": "jpg", "caption": "txt"},
}


class _Encoder(energon.TaskEncoder):
    decoder = None  # Its own would go through Pillow and floats.

    def __init__(self, setting: Setting) -> None:
        super().__init__()
        self._prepare = with_tensors(setting)

    def encode_sample(self, sample: Any) -> Sample:
        return self._prepare(sample.image), sample.caption.decode()

    def batch(self, samples: list[Sample]) -> dict[str, Any]:
        return collate(samples)


def build(setting: Setting) -> Batches:
    folder = setting.new_folder()
    shards = [shard.name for shard in write_tars(setting, folder)]
    energon.BaseWebdatasetFactory.prepare_dataset(
        folder, shards, split_parts_ratio=[("train", 1)], workers=1
    )
    (folder / ".nv-meta/dataset.yaml").write_text(json.dumps(_DESCRIPTION))
    dataset = energon.get_train_dataset(
        folder,
        worker_config=energon.WorkerConfig(rank=0, world_size=1, num_workers=setting.cores),
        batch_size=setting.batch_size,
        shuffle_buffer_size=100,
        max_samples_per_sequence=100,
        task_encoder=_Encoder(setting),
    )
    return OnDevice(energon.get_loader(dataset), setting.device)
