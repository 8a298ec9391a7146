"""Which of a record's texts may go on to ftfy, a tokenizer or the tagger."""

from collections.abc import Iterable

from catalog.limits import CAPTION_BYTES


def fault_in(texts: Iterable[object], kind: str = "caption") -> str | None:
    """Why a record with these texts is unusable, if it is."""
    most = CAPTION_BYTES.value
    for text in texts:
        if not isinstance(text, str):
            return f"its {kind} is {text!r:.60}, not text"
        try:
            if len(text) > most or len(text.encode()) > most:
                return CAPTION_BYTES.refusal(f"its {kind} has")
        except UnicodeEncodeError:  # Hugging Face's tokenizers would raise a TypeError.
            return f"its {kind} holds half of a surrogate pair, which is no Unicode character"
    return None
