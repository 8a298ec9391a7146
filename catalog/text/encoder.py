"""Bare token ids from a Hugging Face tokenizer, for mappers that frame and pad them themselves."""

import copy
from typing import Any

from catalog.errors import ConfigError

Ids = list[int]


class Encoder:
    """Encodes without special tokens, padding or cuts. Threads share one without a lock.

    A fast tokenizer's Python wrapper costs more than its work, and changes the backend's state on
    a call. So this class calls a copy of the backend, which is set up once and then only read.
    """

    def __init__(self, tokenizer: Any) -> None:
        backend = getattr(tokenizer, "backend_tokenizer", None)
        self._is_fast = backend is not None
        self._own = copy.deepcopy(tokenizer if backend is None else backend)
        self._splits_special_tokens = getattr(tokenizer, "split_special_tokens", False)
        self._set_up()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._set_up()  # A backend does not pickle all of its settings.

    def __call__(self, texts: list[str]) -> list[Ids]:
        return self._encode(texts, framed=False) if texts else []

    def frame(self) -> tuple[Ids, Ids]:
        """The special tokens that the tokenizer would put before and after a text."""
        [bare], [framed] = self(["a"]), self._encode(["a"], framed=True)
        for start in range(len(framed) - len(bare) + 1):
            if framed[start : start + len(bare)] == bare:
                return framed[:start], framed[start + len(bare) :]
        raise ConfigError("the tokenizer puts special tokens inside a text. Use another tokenizer.")

    def always_cuts_at(self, token_id: int) -> bool:
        """Whether this token is cut out first, so that no text affects the ids across it."""
        added = self._own.get_added_tokens_decoder().get(token_id) if self._is_fast else None
        return added is not None and not added.normalized and not added.single_word

    def _set_up(self) -> None:
        if self._is_fast:
            self._own.no_padding()
            self._own.no_truncation()
            self._own.encode_special_tokens = self._splits_special_tokens

    def _encode(self, texts: list[str], *, framed: bool) -> list[Ids]:
        if self._is_fast:
            return [
                one.ids for one in self._own.encode_batch_fast(texts, add_special_tokens=framed)
            ]
        return self._own(texts, add_special_tokens=framed, verbose=False)["input_ids"]
