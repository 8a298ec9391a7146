"""Tells whether a text holds characters of some Unicode scripts."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import regex

from catalog.errors import ConfigError


class Scripts:
    def __init__(self, names: str | Sequence[str]) -> None:
        listed = names if isinstance(names, Sequence) and not isinstance(names, str) else [names]
        self._patterns = [(name, _pattern(name)) for name in listed]

    def fault_in(self, caption: str) -> str | None:
        """Why `caption` is rejected, if it uses one of the scripts."""
        for name, pattern in self._patterns:
            if pattern.search(caption, concurrent=False):
                return f"its caption has {name} characters (reject_scripts)"
        return None


def _pattern(script: object) -> Any:
    if isinstance(script, str) and regex.fullmatch(r"[A-Za-z_ ]+", script):
        with suppress(regex.error):
            return regex.compile(rf"\p{{Script={script}}}")
    raise ConfigError(f'{script!r} is not a Unicode script, such as "Han" or "Cyrillic".')
