"""The soak job: whether memory, threads or open files pile up over a long run."""

from pathlib import Path
from typing import Any

from benchmarks.data import SHARD, thumbnails, write_table
from benchmarks.fresh import declare, measure

_EPOCHS = 50  # Each starts and ends its workers.
_BATCH = 100

# Each epoch is sampled at its middle, while its workers run.
_RUN = """
loader = catalog.build_loader(
    "soak", batch_size={batch}, size=16, recipe="random_resized_crop", worker_type={kind!r}
)
for epoch in range(1, {epochs} + 1):
    for step, batch in enumerate(loader):
        loader.state_dict()
        if step == len(loader) // 2:
            family = [psutil.Process(), *psutil.Process().children()]
            result[epoch] = dict(
                held_mb=sum(map(private, family)),
                threads=sum(process.num_threads() for process in family),
                open_files=sum(process.num_fds() for process in family),
            )
"""


def measure_soak(folder: Path, samples: int) -> list[dict[str, Any]]:
    """Small JPEGs, so that what happens for each sample and batch outweighs the decoding."""
    each = max(samples // _EPOCHS, 8 * _BATCH)
    write_table(folder / SHARD, thumbnails(each))
    declare(folder, soak={"format": "arrow", "files": [SHARD]})
    rows = []
    for kind in ("thread", "process"):
        seen = measure(folder, _RUN.format(batch=_BATCH, kind=kind, epochs=samples // each))
        for epoch in sorted({max(1, samples // each * tenths // 10) for tenths in (1, 5, 10)}):
            rows.append(
                {"contestant": f"{kind} workers, {epoch * each:,} samples"} | seen[str(epoch)]
            )
    return rows
