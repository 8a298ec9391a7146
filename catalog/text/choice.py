"""Turns the options `tokenizer` and `max_length` into a tokenizer."""

from typing import Any

from catalog.text.clip import ClipTokenizer
from catalog.text.hugging_face import HuggingFaceTokenizer, load_tokenizer

Tokenizer = ClipTokenizer | HuggingFaceTokenizer


def build_tokenizer(tokenizer: Any, max_length: int | None) -> Tokenizer:
    if isinstance(tokenizer, ClipTokenizer):
        length = tokenizer.max_length if max_length is None else max_length
        return ClipTokenizer(length, truncate=tokenizer.truncate)
    length = 77 if max_length is None else max_length
    if isinstance(tokenizer, str) and tokenizer.lower() == "clip":
        return ClipTokenizer(length)
    return HuggingFaceTokenizer(load_tokenizer(tokenizer), length)


def public_face(tokenizer: Tokenizer) -> Any:
    """What a mapper shows as its `tokenizer`: the object that the user knows."""
    return tokenizer.original if isinstance(tokenizer, HuggingFaceTokenizer) else tokenizer
