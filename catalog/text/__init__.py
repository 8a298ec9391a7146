"""Tokenizers, prompt templates and text validation."""

from catalog.text.clip import ClipTokenizer
from catalog.text.templates import class_prompts, class_tokens

__all__ = ["ClipTokenizer", "class_prompts", "class_tokens"]
