"""Grain as a contestant: an ArrayRecord file, read by one process or one thread a core."""

import pickle
from collections.abc import Iterator, Sequence
from typing import Any

import grain
import torch
from absl import flags
from array_record.python.array_record_module import ArrayRecordWriter

from benchmarks.baseline import OnDevice, Sample, finish, with_tensors
from benchmarks.data import read_pairs
from benchmarks.jobs import Restartable, Setting
from catalog.commands.bench.meter import Batches


def with_processes(setting: Setting) -> Batches:
    # Its docs advise no reading threads in a worker, for data that is in memory.
    dataset = _batches(setting).to_iter_dataset(grain.ReadOptions(0, prefetch_buffer_size=0))
    dataset = dataset.mp_prefetch(
        grain.MultiprocessingOptions(num_workers=setting.cores, per_worker_buffer_size=2),
        worker_init_fn=lambda index, count: torch.set_num_threads(1),
    )
    return _as_tensors(dataset, setting)


def with_threads(setting: Setting) -> Batches:
    """Faster on a few cores, since no batch is copied; on many, the GIL caps it."""
    torch.set_num_threads(1)
    options = grain.ReadOptions(setting.cores, prefetch_buffer_size=2 * setting.cores)
    return _as_tensors(_batches(setting).to_iter_dataset(options), setting)


def _batches(setting: Setting) -> Any:
    flags.FLAGS.mark_as_parsed()  # Its workers read absl's flags.
    path = str(setting.new_folder() / "data.array_record")
    # Groups of one are for random access, and JPEGs do not compress.
    writer = ArrayRecordWriter(path, "group_size:1,uncompressed")
    for pair in read_pairs(setting.folder):
        writer.write(pickle.dumps(pair))
    writer.close()
    prepare = with_tensors(setting)

    def sample(record: bytes) -> Sample:
        image, caption = pickle.loads(record)
        return prepare(image), caption

    samples = grain.MapDataset.source(grain.sources.ArrayRecordDataSource(path))
    samples = samples.shuffle(seed=0).repeat().map(sample)
    return samples.batch(setting.batch_size, batch_fn=_collate)


def _as_tensors(dataset: Any, setting: Setting) -> Batches:
    # One iterator serves every pass, since a new one would spawn the workers again.
    arrays = iter(dataset)

    def batches() -> Iterator[dict[str, Any]]:
        for batch in arrays:
            yield {key: torch.from_numpy(array) for key, array in batch.items()}

    return OnDevice(Restartable(batches), setting.device)


def _collate(samples: Sequence[Sample]) -> dict[str, Any]:
    """As NumPy arrays, which Grain hands over in shared memory."""
    images, captions = zip(*samples, strict=True)
    return {key: tensor.numpy() for key, tensor in finish(torch.stack(images), captions).items()}
