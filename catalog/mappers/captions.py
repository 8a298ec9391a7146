"""Reads a batch's captions and labels, and rejects the records whose values are unusable."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from catalog.core.errors import ConfigError, DataError
from catalog.core.rng import KeyedRng
from catalog.mappers.base import TokenCounter
from catalog.records.selection import RecordSelection
from catalog.storage.shard import Record
from catalog.text.clip import ClipTokenizer
from catalog.text.tokenizers import Encoder, Tokenizer, build_tokenizer, unwrap_tokenizer
from catalog.text.validation import Scripts, validate_text

_NO_LABEL = -1


def listed_captions(selection: RecordSelection, slot: int) -> Sequence[Any]:
    """Return one record's captions. Raise a DataError if they are not a list."""
    own = selection.records[slot].get("captions")
    if not isinstance(own, list | tuple):  # A string would be read as one caption per letter.
        raise _no_captions(selection, slot)
    return own


def usable_captions(selection: RecordSelection) -> list[Sequence[str]]:
    """Return each record's captions. A record with a bad caption is rejected, and gets `[]`."""
    captions = _caption_lists(selection)
    if validate_text(chain.from_iterable(captions)):
        for slot, own in enumerate(captions):
            reason = validate_text(own)
            if reason:
                selection.reject(slot, reason)
                captions[slot] = []
    return captions


def caption_counter(tokenizer: Tokenizer, scripts: Scripts | None = None) -> TokenCounter:
    """Return a counter for captions that are tokenized one by one."""
    limit = tokenizer.max_length
    encode: Callable[[list[str]], Iterable[list[int]]]
    if isinstance(tokenizer, ClipTokenizer):
        encode = partial(map, tokenizer.encode)
        special_tokens = 2  # The start and end tokens.
    else:
        encode = Encoder(tokenizer.original)
        special_tokens = sum(map(len, encode.frame()))
    truncates = not isinstance(tokenizer, ClipTokenizer) or tokenizer.truncate

    def measure(record: Record) -> list[int]:
        captions = record.get("captions", [])
        for caption in captions:
            reason = scripts.validate(caption) if scripts else None
            if reason:
                raise ValueError(reason)
        lengths = [len(ids) + special_tokens for ids in encode(captions)]
        longest = max(lengths, default=0)
        if longest > limit and not truncates:
            raise ValueError(f"it takes {longest} tokens, more than {limit}, and truncate is off")
        return lengths

    return TokenCounter(limit, measure)


class CaptionReader:
    """Chooses, validates and tokenizes captions, for a mapper that uses one caption per record."""

    def __init__(
        self,
        tokenizer: Any,
        max_length: int | None,
        truncate: bool,
        reject_scripts: str | Sequence[str],
    ) -> None:
        self._scripts = Scripts(reject_scripts)
        self._text = build_tokenizer(tokenizer, max_length)
        if not truncate:
            if not isinstance(self._text, ClipTokenizer):
                raise ConfigError('truncate=False needs the tokenizer "clip". Leave one out.')
            self._text = ClipTokenizer(self._text.max_length, truncate=False)
        self.tokenizer = unwrap_tokenizer(self._text)

    def token_counter(self) -> TokenCounter:
        return caption_counter(self._text, self._scripts)

    def choose(self, selection: RecordSelection, rng: KeyedRng | None) -> list[str]:
        """Return one caption of each record: a random one, or the first if `rng` is None."""
        draws = [0.0] * len(selection) if rng is None else rng.uniform()[:, 0].tolist()
        chosen = []
        for slot, (own, draw) in enumerate(zip(_caption_lists(selection), draws, strict=True)):
            if not own:
                raise _no_captions(selection, slot)
            chosen.append(own[int(draw * len(own))])
        return self.validated(selection, chosen)

    def validated(self, selection: RecordSelection, captions: Sequence[str]) -> list[str]:
        """Check one caption per record. Replace a bad caption with "", and reject its record."""
        usable = list(captions)
        all_valid = validate_text(captions) is None
        for slot, caption in enumerate(captions):
            reason = None if all_valid else validate_text([caption])
            reason = reason or self._scripts.validate(caption)
            if reason:
                selection.reject(slot, reason)
                usable[slot] = ""
        return usable

    def tokens(
        self, key: str, texts: Sequence[str], selection: RecordSelection
    ) -> dict[str, Tensor]:
        """Tokenize `texts`, and return the ids as `key` and the mask as `{key}_mask`.

        `texts` holds the same number of texts for each record, in record order. With
        `truncate=False`, a record with a text that is too long is rejected.
        """
        try:
            tokens = self._text.tokenize(texts)
        except DataError:
            each = len(texts) // len(selection)
            fitting = [self._fitting(text, selection, n // each) for n, text in enumerate(texts)]
            tokens = self._text.tokenize(fitting)
        return {key: tokens["input_ids"], f"{key}_mask": tokens["attention_mask"]}

    def _fitting(self, text: str, selection: RecordSelection, slot: int) -> str:
        try:
            self._text.tokenize([text])
        except DataError as error:
            selection.reject(slot, str(error).removesuffix("."))
            return ""
        return text


def labels(selection: RecordSelection) -> Tensor:
    """Return each record's `label`, or -1 if it has none, as int64 `[B]`."""
    values = list(selection.field("label"))
    for slot, value in enumerate(values):
        if value is not None and not (isinstance(value, Integral) and abs(int(value)) < 2**63):
            selection.reject(slot, f"its label is {value!r:.40}, not a whole number of 64 bits")
            values[slot] = None
    numbers = [_NO_LABEL if value is None else int(value) for value in values]
    return torch.from_numpy(np.array(numbers, np.int64))


def _caption_lists(selection: RecordSelection) -> list[Sequence[Any]]:
    """Return `listed_captions` for every slot, without building record dicts where possible."""
    captions = selection.field("captions")
    if set(map(type, captions)) == {list}:
        return list(captions)
    return [listed_captions(selection, slot) for slot in range(len(selection))]


def _no_captions(selection: RecordSelection, slot: int) -> DataError:
    own = selection.records[slot].get("captions")
    return DataError(
        f'{selection.name(slot)} needs a list of strings as "captions", not {own!r:.40}. '
        "Name their column under `columns`, or use another mapper."
    )
