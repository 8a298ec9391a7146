"""Reads one caption and one label from each record, and rejects the records that it cannot use."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from catalog.errors import ConfigError, DataError
from catalog.records.selection import Selection
from catalog.rng import Stream
from catalog.text.choice import build_tokenizer, public_face
from catalog.text.clip import ClipTokenizer
from catalog.text.scripts import Scripts

_NO_LABEL = -1


class CaptionReader:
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
        self.tokenizer = public_face(self._text)

    def choose(self, selection: Selection, rng: Stream | None) -> list[str]:
        """One of each record's captions: a random one, or without `rng` the first."""
        draws = [0.0] * len(selection) if rng is None else rng.uniform()[:, 0].tolist()
        chosen = []
        for slot, (record, draw) in enumerate(zip(selection.records, draws, strict=True)):
            own = record.get("captions")
            if not (isinstance(own, list) and own and all(isinstance(text, str) for text in own)):
                raise DataError(
                    f'{selection.name(slot)} needs a list of strings as "captions", not '
                    f"{own!r:.40}. Name their column under `columns`, or use another mapper."
                )
            chosen.append(own[int(draw * len(own))])
        return chosen

    def check(self, selection: Selection, captions: Sequence[str]) -> None:
        for slot, caption in enumerate(captions):
            if script := self._scripts.first_in(caption):
                selection.reject(slot, f"its caption has {script} characters (reject_scripts)")

    def tokens(self, key: str, texts: Sequence[str], selection: Selection) -> dict[str, Tensor]:
        """The ids and the mask of `texts`, of which each record has equally many in a row."""
        try:
            tokens = self._text.tokenize(texts)
        except DataError:
            each = len(texts) // len(selection)
            fitting = [self._fitting(text, selection, n // each) for n, text in enumerate(texts)]
            tokens = self._text.tokenize(fitting)
        return {key: tokens["input_ids"], f"{key}_mask": tokens["attention_mask"]}

    def _fitting(self, text: str, selection: Selection, slot: int) -> str:
        try:
            self._text.tokenize([text])
        except DataError as error:
            selection.reject(slot, str(error).removesuffix("."))
            return ""
        return text


def labels(selection: Selection) -> Tensor:
    """int64 `[B]`: each record's `label`, or -1 where it has none."""
    values = [record.get("label") for record in selection.records]
    for slot, value in enumerate(values):
        if value is not None and not isinstance(value, Integral):
            selection.reject(slot, f"its label is {value!r:.40}, not a whole number")
            values[slot] = None
    return torch.tensor([_NO_LABEL if value is None else int(value) for value in values])
