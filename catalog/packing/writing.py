"""Writes one planned shard, with parallel workers and in bounded memory."""

from collections.abc import Callable
from contextlib import closing

import msgspec
import numpy as np
import pyarrow as pa

from catalog.errors import DataError
from catalog.loading.threads import prefetch
from catalog.packing.plan import PlannedShard
from catalog.packing.rows import RowMaker, image_starts
from catalog.storage.atomic import write_atomically
from catalog.storage.ipc import map_bytes

_IMAGES_A_TASK = 64
_SKIPPED = b"catalog.skipped"


class Skipped(msgspec.Struct, frozen=True):
    reason: str
    records: int


def write_shard(
    rows: RowMaker,
    shard: PlannedShard,
    *,
    workers: int,
    skip_bad: bool,
    timeout: float,
    advance: Callable[[int], None],
) -> None:
    bounds = np.concatenate([*image_starts(rows.records, shard.span), [shard.span.stop]])
    tasks = [bounds[n : n + _IMAGES_A_TASK + 1] for n in range(0, len(bounds) - 1, _IMAGES_A_TASK)]
    schema = msgspec.structs.replace(rows.label, job=shard.job).attached_to(rows.schema)
    name, skipped = rows.records.name, []
    results = prefetch(
        rows, tasks, threads=workers, ahead=workers + 1, timeout=timeout, dataset=name
    )
    try:
        shard.path.parent.mkdir(parents=True, exist_ok=True)
        with (
            write_atomically(shard.path) as file,
            pa.ipc.new_file(file, schema) as writer,
            closing(results),
        ):
            for task, (batch, unreadable) in zip(tasks, results, strict=True):
                if unreadable and not skip_bad:
                    raise unreadable[0][0].with_advice(
                        "Repair it, or leave it out with --skip-bad."
                    )
                skipped += [Skipped(str(error.with_advice("")), n) for error, n in unreadable]
                # The last batch carries the list, so that a run which continues can report it.
                note = {_SKIPPED: msgspec.json.encode(skipped)} if task is tasks[-1] else None
                writer.write_batch(batch, custom_metadata=note)
                advance(int(task[-1] - task[0]))
    except OSError as error:
        raise DataError(
            f"{name}: cannot write {shard.path}: {error}. Check the folder's "
            "permissions and free space, then run the same command to continue."
        ) from error


def read_skipped(shard: PlannedShard) -> list[Skipped]:
    reader = pa.ipc.open_file(map_bytes(shard.path))
    last = reader.get_batch_with_custom_metadata(reader.num_record_batches - 1)
    return msgspec.json.decode(last.custom_metadata[_SKIPPED], type=list[Skipped])
