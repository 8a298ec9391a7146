"""Tokenizers, prompt templates and checks of text."""

from catalog.text.clip import ClipTokenizer
from catalog.text.templates import class_prompts, class_tokens

__all__ = ["ClipTokenizer", "class_prompts", "class_tokens"]
