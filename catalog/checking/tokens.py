"""Measures a record's texts as its mapper would tokenise them, but uncut and without its image."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from catalog.config.entry import Entry
from catalog.config.linking import merge_mapper
from catalog.mappers.image_text import ImageTextMapper
from catalog.mappers.instruction import InstructionMapper
from catalog.mappers.noun_prompts import NounPromptsMapper
from catalog.mappers.video_text import VideoTextMapper
from catalog.storage.shard import Record
from catalog.text.answers import answers_in, vote
from catalog.text.choice import build_tokenizer
from catalog.text.clip import ClipTokenizer
from catalog.text.encoder import Encoder
from catalog.text.instruction_prompts import InstructionPrompts
from catalog.text.instruction_tokens import InstructionTokenizer, Row
from catalog.text.scripts import Scripts
from catalog.text.video_captions import SPECIAL_TOKENS
from catalog.video.clips import clips_in

_Options = dict[str, Any]


@dataclass(frozen=True)
class Ruler:
    limit: int
    #: The length of each text, special tokens included. ValueError if the mapper would reject it.
    measure: Callable[[Record], list[int]]


def ruler_for(mapper: object, entry: Entry, overrides: _Options) -> Ruler | None:
    """None if the mapper has no text, or is the user's own."""
    for kind, make in _RULERS.items():
        if isinstance(mapper, kind):
            defaults = {key: p.default for key, p in inspect.signature(kind).parameters.items()}
            options = defaults | merge_mapper(entry.mapper, overrides)
            return make(mapper.tokenizer, options | {"train": entry.role == "train"})
    return None


def _for_captions(tokenizer: Any, options: _Options) -> Ruler:
    limit = build_tokenizer(tokenizer, options["max_length"]).max_length
    scripts = Scripts(options.get("reject_scripts", ()))
    encode = None if isinstance(tokenizer, ClipTokenizer) else Encoder(tokenizer)
    special = sum(map(len, encode.frame())) if encode else 2  # CLIP's start and end.

    def measure(record: Record) -> list[int]:
        captions = record.get("captions", [])
        if fault := next(filter(None, map(scripts.fault_in, captions)), None):
            raise ValueError(fault)
        rows = encode(captions) if encode else map(tokenizer.encode, captions)
        lengths = [len(ids) + special for ids in rows]
        if not options.get("truncate", True) and (longest := max(lengths, default=0)) > limit:
            raise ValueError(f"it takes {longest} tokens, more than {limit}, and truncate is off")
        return lengths

    return Ruler(limit, measure)


def _for_clips(tokenizer: Any, options: _Options) -> Ruler:
    encode = Encoder(tokenizer)

    def measure(record: Record) -> list[int]:
        lengths = [*map(len, encode(record.get("captions", [])))]
        if (joined := clips_in(record).caption_indexes) is not None:
            if (last := max(joined, default=-1)) >= len(lengths):
                raise ValueError(f"its caption {last} is wanted, but it has only {len(lengths)}")
            lengths = [sum(lengths[number] for number in joined)]
        return [length + SPECIAL_TOKENS for length in lengths]

    return Ruler(options["max_length"] - options["max_video_len"], measure)


def _for_questions(tokenizer: Any, options: _Options) -> Ruler:
    keys = "template", "options_template", "image_token", "response_marker"
    prompts, limit = InstructionPrompts(*(options[key] for key in keys)), options["max_length"]
    cut, uncut = (
        InstructionTokenizer(
            tokenizer, prompts, most, add_eos=options["add_eos"] and options["train"]
        )
        for most in (limit, sys.maxsize)
    )

    def row(record: Record, text: InstructionTokenizer) -> Row:
        if not options["train"]:
            return text.for_generation([prompts.write(record["question"])])[0]
        answer, distinct = vote(answers_in(record["answers"]))
        # The longer of the two prompts, since some epoch will draw it.
        offered = distinct if options["option_prob"] and len(distinct) > 1 else ()
        return text.for_training([prompts.write(record["question"], offered)], [answer])[0]

    def measure(record: Record) -> list[int]:
        if "question" not in record:
            raise ValueError("it has no question")
        whole = row(record, uncut)
        if fault := (row(record, cut) if len(whole.ids) >= limit else whole).fault:
            raise ValueError(fault)
        return [len(whole.ids)]

    return Ruler(limit, measure)


_RULERS: dict[Any, Callable[[Any, _Options], Ruler]] = {
    ImageTextMapper: _for_captions,
    NounPromptsMapper: _for_captions,
    VideoTextMapper: _for_clips,
    InstructionMapper: _for_questions,
}
