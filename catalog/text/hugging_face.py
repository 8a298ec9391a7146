"""Hugging Face tokenizers, made safe to share between threads."""

import copy
import os
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from catalog.errors import ConfigError, require_count
from catalog.extras import import_extra

_KEYS = ("input_ids", "attention_mask")

# One for all, so that a fork can wait for it. A child would inherit a held lock for ever.
_lock = threading.Lock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


class HuggingFaceTokenizer:
    """Pads and cuts to `max_length`, with the tokenizer's own padding token and side."""

    def __init__(self, tokenizer: Any, max_length: int) -> None:
        self.original = tokenizer
        self.max_length = require_count("max_length", max_length, 2)
        # A call changes a fast tokenizer's padding state, so we guard a copy of our own.
        self._own = copy.deepcopy(tokenizer)
        self._own.pad_token = padding_token(tokenizer)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.original, self.max_length)

    def tokenize(self, texts: Sequence[str]) -> dict[str, Tensor]:
        """`input_ids` and `attention_mask`, both int64 `[n, max_length]`."""
        if not texts:
            return {key: torch.zeros(0, self.max_length, dtype=torch.int64) for key in _KEYS}
        with _lock:
            encoded = self._own(
                list(texts),
                padding="max_length",
                truncation=True,
                max_length=self.max_length,
                return_attention_mask=True,
            )
        return {key: torch.from_numpy(np.array(encoded[key], np.int64)) for key in _KEYS}


def padding_token(tokenizer: Any) -> str:
    """Its own, or else its end token."""
    for token in (tokenizer.pad_token, tokenizer.eos_token):
        if token is not None:
            return token
    raise ConfigError("the tokenizer has nothing to pad with. Set its pad_token.")


def load_tokenizer(tokenizer: Any, *, use_fast: bool = True) -> Any:
    """The tokenizer with that name on the hub or in that folder; an object stays as it is."""
    if not isinstance(tokenizer, str | os.PathLike):
        if isinstance(tokenizer, type) or not (
            callable(tokenizer) and hasattr(tokenizer, "pad_token")
        ):
            raise ConfigError(
                'tokenizer must be "clip", or the name, folder or object of a tokenizer from '
                f"transformers; not {type(tokenizer).__name__}."
            )
        return tokenizer
    transformers = import_extra("transformers", extra="hf", purpose=f'The tokenizer "{tokenizer}"')
    try:
        loaded = transformers.AutoTokenizer.from_pretrained(
            tokenizer, use_fast=use_fast, trust_remote_code=False
        )
    except Exception as error:  # For a damaged file, `tokenizers` raises a bare Exception.
        raise _cannot_load(tokenizer, error) from error
    # Given only a model's configuration, transformers 5 makes one that knows no word.
    if len(loaded) <= len(loaded.added_tokens_decoder) + 1:
        raise _cannot_load(tokenizer, "It has no vocabulary.")
    return loaded


def _cannot_load(tokenizer: object, reason: object) -> ConfigError:
    return ConfigError(
        f'cannot load the tokenizer "{tokenizer}". Give "clip", a name on the Hugging Face '
        f"hub, or a folder written by save_pretrained.\n{reason}"
    )
