"""Turns plain data into the schema's types, with errors that people can act on."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, get_args

import msgspec

from catalog.config.schema import Spec
from catalog.errors import ConfigError, require_choice, suggest
from catalog.limits import NESTING

_Spec = TypeVar("_Spec", bound=Spec)

#: Keys whose values are our own words, so that their letter case carries no meaning.
_KEYWORDS = {"role", "per", "format", "evaluator"}
_TYPE_WORDS = {
    "`object`": "a mapping",
    "`array`": "a list",
    "`str`": "text",
    "`int`": "a whole number",
    "`float`": "a number",
    "`bool`": "true or false",
    "`null`": "nothing",
}


def convert(data: Any, spec: type[_Spec], where: str) -> _Spec:
    try:
        return msgspec.convert(_checked(data, spec), spec)
    except (ConfigError, UnicodeError) as error:
        raise ConfigError(f"{where}: {error}") from None
    except msgspec.ValidationError as error:
        raise ConfigError(f"{where}: {_reword(str(error))}") from None


def plain(value: Any, level: int = 0) -> Any:
    """`value` with paths as text, and any mapping, sequence or array as a dict or a list."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, str | bytes) or not isinstance(value, Mapping | Sequence):
        return value.tolist() if hasattr(value, "tolist") and not isinstance(value, type) else value
    if level >= NESTING.value:
        raise ConfigError(f"{NESTING.refusal('a value holds itself, or has')}.")
    if isinstance(value, Mapping):
        return {key: plain(item, level + 1) for key, item in value.items()}
    return [plain(item, level + 1) for item in value]


def _checked(data: Any, spec: type[Spec]) -> Any:
    """Finds unknown keys and words first, since msgspec would not suggest a spelling."""
    if not isinstance(data, dict):
        return data
    types = spec.__annotations__
    checked = {}
    for key, value in data.items():
        if key not in types:
            raise ConfigError(f'unknown key "{key}". {suggest(key, types)}')
        kind = next(iter(get_args(types[key])), None)
        if isinstance(kind, type) and issubclass(kind, Spec):
            value = _checked(value, kind)
        elif key in _KEYWORDS and isinstance(value, str):
            words = [word for word in get_args(kind) if isinstance(word, str)]
            value = require_choice(key, value, words) if words else value.lower()
        checked[key] = value
    return checked


def _reword(message: str) -> str:
    problem, _, place = message.partition(" - at ")
    needs_quotes = re.search(r"`str.*got `(bool|int|float)`", problem)
    problem = problem.replace(" | null", "").replace(" | ", "` or `")
    problem = problem.replace("Object missing required field", "missing the key")
    for name, words in _TYPE_WORDS.items():
        problem = problem.replace(name, words)
    place = place.replace("$.", "")
    return (
        f"{place + ': ' if place else ''}{problem[0].lower()}{problem[1:]}."
        f"{' Put the value in quotes.' if needs_quotes else ''}"
    )
