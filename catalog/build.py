"""From a name to its mapper and loader. torch is imported only when one is built."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from catalog.config.entry import Entry
from catalog.config.linking import merge_mapper
from catalog.construction import construct
from catalog.errors import ConfigError, naming
from catalog.plugins import DEFAULT_MAPPERS, MAPPERS
from catalog.registry.access import entry_of, metadata
from catalog.registry.layering import check_plugins
from catalog.registry.opened import Opener
from catalog.stopping import TIMEOUT

if TYPE_CHECKING:
    import torch

    from catalog.loading import Loader
    from catalog.loading.loader import Setup
    from catalog.mappers import Mapper

_log = logging.getLogger("catalog")
_RECIPE_OPTIONS = ("recipe", "size", "interpolation", "resize", "img_scale", "flip", "cutout")

MapperChoice = str | Mapping[str, Any] | Callable[..., Any] | None


def build_mapper(name: str, *, train: bool | None = None, **options: Any) -> Mapper:
    """The mapper of `name`, with `options` on top of its entry's. It opens no file.

    `mapper(record)` gives a dict of tensors without a batch axis.
    """
    entry = entry_of(name)
    return _mapper(entry, _is_training(entry, train), None, options)


def build_loader(
    name: str | Entry | Mapping[str, str],
    *,
    batch_size: int | Mapping[str, int],
    device: str | int | torch.device = "cpu",
    decode: str = "auto",
    resident_bytes: int = 2**31,
    train: bool | None = None,
    shuffle: bool | None = None,
    drop_last: bool | None = None,
    seed: int = 0,
    workers: int | None = None,
    worker_type: str = "thread",
    start_method: str | None = None,
    prefetch: int | None = None,
    timeout: float | None = TIMEOUT,
    rank: int | None = None,
    world_size: int | None = None,
    collate: bool = True,
    infinite: bool = False,
    max_bad: int = 0,
    mapper: MapperChoice = None,
    **overrides: Any,
) -> Loader:
    """A loader whose batches depend only on the data, the options, `seed` and the epoch.

    Args:
        name: A dataset, or a dict of them for a joint loader, which yields a dict of batches.
        batch_size: Records in each batch of this process; for a joint loader, perhaps a dict.
        device: Where the tensors arrive.
        decode: Where JPEGs are decoded and resized: "auto", "cpu" or "gpu".
        resident_bytes: A dataset of ready pixels up to this size is kept whole on the device.
        train: Shuffle, augment and drop the last partial batch. Default: the entry's role.
        shuffle, drop_last: Override those parts of `train`.
        workers: Default: this rank's share of the usable cores. 0 works in the caller's thread.
        worker_type: "thread", or "process" for user code that holds the GIL.
        start_method: How multiprocessing starts worker processes.
        prefetch: Batches made ahead. Default: `workers` + 2.
        timeout: Seconds to wait for workers to make one batch. None waits for ever.
        rank, world_size: Default: from torch.distributed, else 0 and 1.
        collate: False yields detectron2's lists of dicts.
        infinite: Run on through the epochs.
        max_bad: Unreadable training records that may be replaced, per process and epoch.
        mapper: A mapper's name, a dict of options as in YAML, or any callable on a record.
            A joint loader also takes a dict of these, by its keys.
        overrides: Options for the mapper, such as `size` or `tokenizer`.
    """
    from catalog.loading import Loader
    from catalog.loading.assembly import LoaderOptions, assemble, join

    def set_up(one: str | Entry, size: Any, choice: MapperChoice) -> Setup:
        entry = one if isinstance(one, Entry) else entry_of(one)
        options = LoaderOptions(
            batch_size=size,
            device=device,
            decode=decode,
            resident_bytes=resident_bytes,
            train=_is_training(entry, train),
            shuffle=shuffle,
            drop_last=drop_last,
            seed=seed,
            workers=workers,
            worker_type=worker_type,
            start_method=start_method,
            prefetch=prefetch,
            timeout=timeout,
            rank=rank,
            world_size=world_size,
            collate=collate,
            infinite=infinite,
            max_bad=max_bad,
        )
        built = _mapper(entry, options.train, choice, overrides, also_valid=vars(options))
        records = Opener(entry)()
        with naming(entry.name, ConfigError):
            return assemble(records, built, options)

    if not isinstance(name, Mapping):
        return Loader(set_up(name, batch_size, mapper))
    sizes = batch_size if isinstance(batch_size, Mapping) else dict.fromkeys(name, batch_size)
    if not name or sizes.keys() != name.keys() or not all(isinstance(key, str) for key in name):
        raise ConfigError(
            f"A joint loader needs the same text keys for its names, {list(name)}, and for its "
            f"batch sizes, {list(sizes)}. Give one batch_size for all, or one for each key."
        )
    is_by_key = isinstance(mapper, Mapping) and mapper.keys() <= name.keys()
    choices: Any = mapper if is_by_key else dict.fromkeys(name, mapper)
    return join({key: set_up(one, sizes[key], choices.get(key)) for key, one in name.items()})


def mapper_options(entry: Entry) -> dict[str, Any]:
    """The entry's, with the `type` that its evaluator picks unless it names one."""
    default = {"type": DEFAULT_MAPPERS.get(entry.evaluator or "", "image_text")}
    return merge_mapper(default, entry.mapper)


def _warn_of_surprises(entry: Entry, given: Mapping[str, Any]) -> None:
    if disputed := [key for key in entry.disputed if key != "role" and key not in given]:
        _log.warning(
            "%s: its members disagree on %s, so the defaults apply. Set them in its entry.",
            entry.name,
            ", ".join(disputed),
        )
    if given.get("transform") and (unused := [key for key in _RECIPE_OPTIONS if key in given]):
        _log.warning(
            "%s: %s will have no effect beside a transform.", entry.name, ", ".join(unused)
        )


def _is_training(entry: Entry, train: bool | None) -> bool:
    if train is None and "role" in entry.disputed:
        _log.warning(
            "%s: its members have different roles, so it is not shuffled or augmented. "
            "Set `role` in its entry, or pass train=True.",
            entry.name,
        )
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

    check_plugins(entry)
    with naming(entry.name, ConfigError):
        if choice is None or isinstance(choice, str | Mapping):
            given = merge_mapper(merge_mapper({}, choice), overrides)
            _warn_of_surprises(entry, given)
            options = merge_mapper(mapper_options(entry), given)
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
