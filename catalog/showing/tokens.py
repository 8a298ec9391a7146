"""Turns rows of token ids back into text."""

from itertools import groupby
from typing import Any

from torch import Tensor

from catalog.showing.cards import Token, Tokens
from catalog.text.clip import END, START, ClipTokenizer

_IGNORED = -100
_CLIP_MARKS = {START: "<start>", END: "<end>"}


def decoded(label: str, tokenizer: Any, ids: Tensor, mask: Tensor, labels: Tensor | None) -> Tokens:
    real = mask.bool()
    supervised = real & (False if labels is None else labels != _IGNORED)
    tokens = [
        Token(id_, _text(tokenizer, [id_]), is_supervised)
        for id_, is_supervised in zip(ids[real].tolist(), supervised[real].tolist(), strict=True)
    ]
    # Runs are decoded whole, since one character may span several tokens.
    runs = [
        ("[[{}]]" if is_supervised else "{}").format(_text(tokenizer, [token.id for token in run]))
        for is_supervised, run in groupby(tokens, lambda token: token.is_supervised)
    ]
    return Tokens(label, tokens, len(ids) - len(tokens), "".join(runs))


def _text(tokenizer: Any, ids: list[int]) -> str:
    if isinstance(tokenizer, ClipTokenizer):
        return tokenizer.decode(ids) or " ".join(_CLIP_MARKS.get(id_, "") for id_ in ids)
    return tokenizer.decode(ids)
