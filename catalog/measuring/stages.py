"""Where a record's time goes, on one core."""

import copy
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import SimpleNamespace
from typing import cast

import numpy as np
import torch

from catalog.image.cpu import decode_for_window
from catalog.image.gather import gather
from catalog.image.memory import empty
from catalog.image.pipeline import RecipePipeline
from catalog.image.plan import Plan
from catalog.image.target import CPU
from catalog.loading.decoding import recipe_pipeline
from catalog.mappers.base import BatchMapper, Mapper
from catalog.mappers.image import ImageMapper
from catalog.measuring.meter import clock
from catalog.records import Records
from catalog.records.selection import Selection
from catalog.rng import Stream

_PAGE = 4096

#: What to do when a stage is the slowest.
ADVICE = {
    "find records": "Use larger batches, or fewer and larger shards.",
    "read images": "Move the data to a local disk, or `catalog pack` it into large files.",
    "decode": "Try `catalog pack --raw` or `--max-side`.",
    "resize and augment": "Use a lighter recipe, or a GPU, on which the steps then run.",
    "tokenise and the rest": 'Use a faster tokenizer, or worker_type="process".',
    "your mapper": 'Use a recipe in place of a transform, or worker_type="process".',
    "copy to the device": "Ask for uint8 or 16-bit pixels.",
}


def stage_seconds(
    records: Records, mapper: Mapper, count: int, device: torch.device
) -> dict[str, float]:
    """Seconds for each record, from a random batch, which a large dataset has not cached."""
    indices = np.random.default_rng().integers(len(records), size=count)
    rng, selection = Stream.of_records(0, 0, indices), records.select(indices)
    selection.rejected = {}
    stages = {"find records": _seconds(lambda: records.select(indices).records)}
    with _one_thread():
        if not (isinstance(mapper, BatchMapper) and mapper.maps_batches):
            stages["your mapper"] = _seconds(lambda: [*map(mapper, selection.records)])
        else:
            if isinstance(mapper, ImageMapper) and (pipeline := recipe_pipeline(mapper)):
                stages |= _image_stages(pipeline, selection, rng)
                images = pipeline.load(selection, rng, CPU)
                if device.type == "cuda":
                    pixels = images.pixels.pin_memory()
                    stages["copy to the device"] = _seconds(
                        lambda: (pixels.to(device), clock(device))
                    )
                # Images that are already there leave only the rest of the mapper to be timed.
                mapper = copy.copy(mapper)
                mapper.images = cast(RecipePipeline, SimpleNamespace(load=lambda *_: images))
            rest = partial(mapper.map_batch, selection, rng, CPU)
            stages["tokenise and the rest"] = _seconds(rest)
    return {stage: max(seconds, 0) / count for stage, seconds in stages.items()}


def _image_stages(pipeline: RecipePipeline, selection: Selection, rng: Stream) -> dict[str, float]:
    """Later stages contain earlier ones, so each is timed whole and the earlier subtracted."""
    load, plan = partial(pipeline.load, selection, rng, CPU), Plan(selection, pipeline.recipe, rng)
    if pipeline.keeps_ready_pixels(selection.shards):
        batch = empty((len(selection), 3, *plan.size), torch.uint8)
        read = partial(gather, selection.pixel_addresses(), batch)
        cold = _seconds(read, repeats=1)
        return {"read images": cold, "resize and augment": _seconds(load) - _seconds(read)}

    def touch() -> None:
        for _, image in selection.images():
            np.frombuffer(image, np.uint8)[::_PAGE].sum()

    def decode() -> None:
        for slot, image in selection.images():
            with suppress(ValueError):
                decode_for_window(image, partial(plan.window, slot), plan.interpolation)

    cold, decoding = _seconds(touch, repeats=1), _seconds(decode)
    return {
        "read images": cold,
        "decode": decoding - _seconds(touch),
        "resize and augment": _seconds(load) - decoding,
    }


def _seconds(work: Callable[[], object], repeats: int = 3) -> float:
    return min(timeit.repeat(work, number=1, repeat=repeats))


@contextmanager
def _one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
