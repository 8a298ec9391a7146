"""Which of a record's texts may go on to ftfy, a tokenizer or the tagger."""

from collections.abc import Iterable
from typing import Any

from catalog.limits import CAPTION_BYTES


def fault_in(texts: Iterable[Any], kind: str = "caption") -> str | None:
    """Why a record with these texts is unusable, if it is."""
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
