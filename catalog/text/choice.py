"""Turns the options `tokenizer` and `max_length` into a tokenizer."""

from typing import Any

from catalog.errors import ConfigError
from catalog.text.clip import ClipTokenizer
from catalog.text.hugging_face import HuggingFaceTokenizer, load_tokenizer

Tokenizer = ClipTokenizer | HuggingFaceTokenizer


def build_tokenizer(tokenizer: Any, max_length: int | None) -> Tokenizer:
    if isinstance(tokenizer, ClipTokenizer):
        length = tokenizer.max_length if max_length is None else max_length
        return ClipTokenizer(length, truncate=tokenizer.truncate)
    length = 77 if max_length is None else max_length
    if _is_clip(tokenizer):
        return ClipTokenizer(length)
    return HuggingFaceTokenizer(load_tokenizer(tokenizer), length)


def public_face(tokenizer: Tokenizer) -> Any:
    """What a mapper shows as its `tokenizer`: the object that the user knows."""
    return tokenizer.original if isinstance(tokenizer, HuggingFaceTokenizer) else tokenizer


def require_hugging_face(tokenizer: Any, mapper: str, *, use_fast: bool = True) -> Any:
    """The tokenizer for a mapper that needs special tokens which CLIP's does not have."""
    if tokenizer is None or _is_clip(tokenizer):
        raise ConfigError(
            f"the {mapper} mapper needs your language model's tokenizer. Set `tokenizer` to its "
            "name on the Hugging Face hub, its folder, or the object."
        )
    return load_tokenizer(tokenizer, use_fast=use_fast)


def _is_clip(tokenizer: Any) -> bool:
    if isinstance(tokenizer, str):
        return tokenizer.lower() == "clip"
    return isinstance(tokenizer, ClipTokenizer)
