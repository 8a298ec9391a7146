"""From a name to its mapper and loader. torch is imported only when one is built."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from catalog.config.entry import Entry
from catalog.config.linking import merge_mapper
from catalog.errors import ConfigError
from catalog.plugins import DEFAULT_MAPPERS, MAPPERS
from catalog.registry.access import entry_of, get, metadata
from catalog.registry.layering import check_plugins
from catalog.registry.opened import Opener

if TYPE_CHECKING:
    import torch

    from catalog.loading import Loader
    from catalog.mappers import Mapper

MapperChoice = str | Mapping[str, Any] | Callable[..., Any] | None


def build_mapper(name: str, *, train: bool | None = None, **options: Any) -> Mapper:
    """The mapper of `name`, with `options` on top of its entry's. It opens no file.

    `mapper(record)` gives a dict of tensors without a batch axis.
    """
    entry = entry_of(name)
    return _mapper(entry, _is_training(entry, train), None, options)


def build_loader(
    name: str,
    *,
    batch_size: int,
    device: str | int | torch.device = "cpu",
    decode: str = "auto",
    train: bool | None = None,
    shuffle: bool | None = None,
    drop_last: bool | None = None,
    seed: int = 0,
    workers: int | None = None,
    worker_type: str = "thread",
    start_method: str | None = None,
    prefetch: int | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    collate: bool = True,
    infinite: bool = False,
    max_bad: int = 0,
    mapper: MapperChoice = None,
    **mapper_options: Any,
) -> Loader:
    """A loader whose batches depend only on the data, the options, `seed` and the epoch.

    Args:
        batch_size: Records in each batch of this process.
        device: Where the tensors arrive.
        decode: Where JPEGs are decoded and resized: "auto", "cpu" or "gpu".
        train: Shuffle, augment and drop the last partial batch. Default: the entry's role.
        shuffle, drop_last: Override those parts of `train`.
        workers: Default: this rank's share of the usable cores. 0 works in the caller's thread.
        worker_type: "thread", or "process" for user code that holds the GIL.
        start_method: How multiprocessing starts worker processes.
        prefetch: Batches made ahead. Default: `workers` + 2.
        rank, world_size: Default: from torch.distributed, else 0 and 1.
        collate: False yields detectron2's lists of dicts.
        infinite: Run on through the epochs.
        max_bad: Unreadable training records that may be replaced, per process and epoch.
        mapper: A mapper's name, a dict of options as in YAML, or any callable on a record.
        mapper_options: Options for the mapper, such as `size` or `tokenizer`.
    """
    from catalog.loading.assembly import LoaderOptions, assemble

    entry = entry_of(name)
    options = LoaderOptions(
        batch_size=batch_size,
        device=device,
        decode=decode,
        train=_is_training(entry, train),
        shuffle=shuffle,
        drop_last=drop_last,
        seed=seed,
        workers=workers,
        worker_type=worker_type,
        start_method=start_method,
        prefetch=prefetch,
        rank=rank,
        world_size=world_size,
        collate=collate,
        infinite=infinite,
        max_bad=max_bad,
    )
    built = _mapper(entry, options.train, mapper, mapper_options, also_valid=vars(options))
    records = get(name)
    with _naming(entry):
        return assemble(records, built, options)


def _is_training(entry: Entry, train: bool | None) -> bool:
    return entry.role == "train" if train is None else bool(train)


def _mapper(
    entry: Entry,
    train: bool,
    choice: MapperChoice,
    overrides: dict[str, Any],
    also_valid: Iterable[str] = (),
) -> Mapper:
    from catalog.mappers import Mapper
    from catalog.mappers.function import FunctionMapper
    from catalog.mappers.options import construct

    check_plugins(entry)
    with _naming(entry):
        if choice is None or isinstance(choice, str | Mapping):
            default = {"type": DEFAULT_MAPPERS.get(entry.evaluator or "", "image_text")}
            options = merge_mapper(merge_mapper(default, entry.mapper), choice)
            options = merge_mapper(options, overrides)
            factory = MAPPERS.get(options.pop("type"), "mapper")
            context = {
                "train": train,
                "metadata": metadata(entry.name),
                "open_records": Opener(entry.bare()),
            }
            choice = construct(factory, options, context, also_valid)
        elif overrides:
            raise ConfigError(
                f"{', '.join(overrides)} cannot be applied to a mapper object. "
                "Give such options to the mapper when you build it."
            )
        if isinstance(choice, type) or not callable(choice):
            raise ConfigError(f"mapper must be a name, a dict or a mapper object, not {choice!r}.")
    return choice if isinstance(choice, Mapper) else FunctionMapper(choice)


@contextmanager
def _naming(entry: Entry) -> Iterator[None]:
    """Lower layers know which option is wrong, but not for which dataset."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{entry.name}: {error}") from error.__cause__
