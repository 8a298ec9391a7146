"""Checks a record's texts before they reach ftfy, a tokenizer or the part-of-speech tagger."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import regex

from catalog.core.errors import ConfigError
from catalog.core.limits import CAPTION_BYTES


def validate_text(texts: Iterable[Any], kind: str = "caption") -> str | None:
    """Return why one of `texts` is unusable, or None. The message calls the text a `kind`."""
    most = CAPTION_BYTES.value
    texts = list(texts)
    is_ascii = set(map(type, texts)) == {str} and all(map(str.isascii, texts))
    if is_ascii and max(map(len, texts)) <= most:  # The usual case needs no loop in Python.
        return None
    for text in texts:
        if not isinstance(text, str):
            return f"its {kind} is {text!r:.60}, not text"
        try:
            if len(text) > most or len(text.encode()) > most:
                return CAPTION_BYTES.refusal(f"its {kind} has")
        except UnicodeEncodeError:  # Hugging Face's tokenizers would raise a TypeError.
            return f"its {kind} holds half of a surrogate pair, which is no Unicode character"
    return None


class Scripts:
    """The Unicode scripts, such as "Han", that the option `reject_scripts` forbids in captions."""

    def __init__(self, names: str | Sequence[str]) -> None:
        listed = names if isinstance(names, Sequence) and not isinstance(names, str) else [names]
        self._patterns = [(name, _pattern(name)) for name in listed]

    def validate(self, caption: str) -> str | None:
        """Return why `caption` is rejected, or None if it uses none of the scripts."""
        for name, pattern in self._patterns:
            if pattern.search(caption, concurrent=False):
                return f"its caption has {name} characters (reject_scripts)"
        return None


def _pattern(script: object) -> Any:
    if isinstance(script, str) and regex.fullmatch(r"[A-Za-z_ ]+", script):
        with suppress(regex.error):
            return regex.compile(rf"\p{{Script={script}}}")
    raise ConfigError(f'{script!r} is not a Unicode script, such as "Han" or "Cyrillic".')
