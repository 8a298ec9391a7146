"""A record as the model gets it. It goes by the batch's keys, so users' mappers show too."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torch import Tensor

from catalog.errors import BadRecordError
from catalog.mappers import Mapper
from catalog.mappers.collation import Batch
from catalog.mappers.function import takes_key
from catalog.mappers.image import ImageMapper
from catalog.showing.cards import Panel, Picture, Tokens
from catalog.showing.pictures import denormalized, heat_map, mask_map
from catalog.showing.tokens import decoded
from catalog.storage.shard import Record

#: The keys of token ids, with those of their masks.
_MASKS = {
    "tokens.input_ids": "tokens.attention_mask",
    "input_ids": "attention_mask",
    "caps": "cmasks",
} | {key: f"{key}_mask" for key in ("caption", "question", "answer", "cross_caption")}
_READ = ("nouns", "raw_question", "raw_answer", "cross_entity")
_MOST_MASKS = 2  # A clip may have twenty captions, whose masks differ only in length.


def mapped_panel(mapper: Mapper, record: Record, key: int, classes: Sequence[str]) -> Panel:
    try:
        sample = mapper(dict(record), key=key) if takes_key(mapper) else mapper(dict(record))
        # Collated, since that decides the last of the labels and is where subclasses step in.
        batch = dict(_flat(mapper.collate([sample])))
    except BadRecordError as error:
        return Panel(problem=error.reason)
    tensors = {name: value.cpu() for name, value in batch.items() if isinstance(value, Tensor)}
    return Panel(
        pictures=[*_pictures(mapper, tensors)],
        texts=[*_texts(batch, classes)],
        tokens=[*_tokens(getattr(mapper, "tokenizer", None), tensors)],
        details=[(name, _shape(value)) for name, value in tensors.items() if value.ndim > 1],
    )


def _flat(batch: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in batch.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _pictures(mapper: Mapper, tensors: dict[str, Tensor]) -> Iterator[Picture]:
    normalize = mapper.images.normalize if isinstance(mapper, ImageMapper) else None
    for name, value in tensors.items():
        if value.ndim == 4 and value.shape[1] == 3:
            yield Picture(name, denormalized(value[0], normalize))
    if tensors.keys() >= {"vfeats", "vmasks"}:
        real = tensors["vmasks"][0].bool().numpy()
        label = f"vfeats, {real.sum()} of {len(real)} frames"
        yield Picture(label, heat_map(tensors["vfeats"][0].float().numpy(), real))
    if (masks := tensors.get("attention_mask")) is not None and masks.ndim == 3:
        for number, mask in enumerate(masks[:_MOST_MASKS]):
            yield Picture(_numbered("attention_mask", number, len(masks)), mask_map(mask))


def _texts(batch: Batch, classes: Sequence[str]) -> Iterator[tuple[str, str]]:
    if isinstance(ids := batch.get("class_id"), Tensor) and ids.shape == (1,):
        label = int(ids)
        yield "class_id", f"{label} ({classes[label]})" if 0 <= label < len(classes) else str(label)
    for name in _READ:
        if isinstance(batch.get(name), list):
            [value] = batch[name]
            yield name, ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _tokens(tokenizer: Any, tensors: dict[str, Tensor]) -> Iterator[Tokens]:
    for name, mask in _MASKS.items():
        if tokenizer is None or not tensors.keys() >= {name, mask}:
            continue
        ids, masks = tensors[name].flatten(end_dim=-2), tensors[mask].flatten(end_dim=-2)
        labels = tensors.get("labels") if name == "input_ids" else None
        for row in range(len(ids)):
            label = _numbered(name.partition(".")[0], row, len(ids))
            own = None if labels is None else labels[row]
            yield decoded(label, tokenizer, ids[row], masks[row], own)


def _numbered(name: str, number: int, count: int) -> str:
    return name if count == 1 else f"{name}[{number}]"


def _shape(value: Tensor) -> str:
    return f"{str(value.dtype).removeprefix('torch.')} {list(value.shape)}"
