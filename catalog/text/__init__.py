"""From captions to token ids."""

from catalog.text.clip import ClipTokenizer

__all__ = ["ClipTokenizer"]
